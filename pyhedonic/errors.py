"""The errors and warnings that users meet, and the checks that many messages share."""

import difflib
import warnings
from collections.abc import Collection, Iterable
from itertools import islice


class InputError(ValueError):
    """Something is wrong with the data, formula or options. The message says what to change."""


class StanError(RuntimeError):
    """CmdStan could not be installed, or a program could not be built or run."""


class DataWarning(UserWarning):
    """The data were usable, but something about them should be known."""


class ConvergenceWarning(UserWarning):
    """The draws should not be trusted yet."""


def listing(values: Iterable[object], total: int | None = None, most: int = 6) -> str:
    """The first few values, for a message."""
    if total is None:
        values = list(values)
        total = len(values)
    shown = [repr(str(v)) if isinstance(v, str) else str(v) for v in islice(values, most)]
    return ", ".join(shown) + (f" and {total - most:,} more" if total > most else "")


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    folded = {str(k).casefold(): k for k in known}
    if close := difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.75):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"There are: {listing(folded.values(), most=30) or 'none'}."


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if not any(value == choice for choice in choices):
        raise InputError(f"{option} cannot be {value!r}. Use one of: {listing(choices, most=30)}.")


def require_probability(option: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{option} is {value!r}. Give a share between 0 and 1, such as 0.9.")


def warn(note: str) -> str:
    """Warn of a fact about the data, and return it to be kept with the fit."""
    warnings.warn(note, DataWarning, stacklevel=2)
    return note
