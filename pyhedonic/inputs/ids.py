"""Matching area ids across tables and graphs, however each has stored them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from pyhedonic.arrays import Array
from pyhedonic.errors import InputError, listing

_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0*)?")


def as_text(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def loose(text: str) -> str:
    """What is left of an id or a level once people have typed it: no leading zeros, ".0", padding or letter case."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text.casefold()


def labels(values: Iterable[object]) -> pd.Index:
    """Ids as labels of one type: integers if they all are whole numbers, and otherwise text."""
    index = pd.Index(list(values), tupleize_cols=False)
    if index.dtype.kind in "iu" or (index.dtype.kind == "f" and (index % 1 == 0).all()):
        return index.astype(np.int64)
    return pd.Index([as_text(value) for value in index], dtype=object)


def locate(values: pd.Series | pd.Index, known: pd.Index) -> Array:
    """The position of each value among the known ids, or -1.

    Text that matches exactly is that id. Anything else, numbers included, matches the one id that
    differs from it only by leading zeros, a trailing ".0" or letter case.
    """
    exact = {as_text(label): position for position, label in enumerate(known)}
    alike = defaultdict(list)
    for text, position in exact.items():
        alike[loose(text)].append(position)

    def position_of(value: object) -> int:
        text = as_text(value)
        if isinstance(value, str) and text in exact:
            return exact[text]
        readings = alike.get(loose(text), [-1])
        if len(readings) > 1:
            raise InputError(
                f"The id {listing([value])} could be any of {listing(known[readings])}. "
                "Read the ids as text, so that they keep their leading zeros."
            )
        return readings[0]

    codes, distinct = pd.factorize(values)
    return np.array([*map(position_of, distinct), -1])[codes]


def mismatch(unmatched: Iterable[object], known: pd.Index) -> str:
    """Unmatched ids beside known ones, with the likely cause."""
    strays = [as_text(value) for value in dict.fromkeys(unmatched)]
    lengths = {len(as_text(label)) for label in known}
    if any(re.fullmatch(r"[\d.,]+[eE]\+?\d+", text) for text in strays):
        cause = "A spreadsheet seems to have turned them into scientific notation: export them as text."
    elif len(lengths) == 1 and all(len(text) not in lengths for text in strays):
        cause = "They differ in length: they may be another level of geography, or have lost a prefix."
    else:
        cause = "They may come from another edition of the boundaries, or lie outside the study area."
    return f"{listing(strays)}. Known ids look like {listing(known[:3])}. {cause}"
