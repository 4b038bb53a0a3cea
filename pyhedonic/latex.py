"""A table as a LaTeX tabular, for the booktabs package. All its text stays text."""

import unicodedata
from itertools import groupby
from numbers import Integral, Real
from typing import Any

import pandas as pd

_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_CAPITAL = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_SMALL = _CAPITAL.lower() + " alpha beta epsilon zeta eta iota kappa mu nu rho tau chi"
_SYMBOLS = {"≤": "leq", "≥": "geq", "≈": "approx", "≠": "neq"} | {
    unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}"): name
    for case, names in (("SMALL", _SMALL), ("CAPITAL", _CAPITAL))
    for name in names.split()
}
_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"\\text{name}{{}}" for sign, name in (_NAMED | {"`": "asciigrave"}).items()}
    # After a row's end these would be read as its arguments, and two hyphens as a dash.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"-": "-{}", "\N{MINUS SIGN}": "$-$", "²": "\\textsuperscript{2}"}
    | {letter: f"$\\{name}$" for letter, name in _SYMBOLS.items()}
    | dict.fromkeys([*map(chr, range(32)), "\x7f"], " ")
)


def _cell(value: Any) -> str:
    if isinstance(value, Real) and not isinstance(value, bool) and not pd.isna(value):
        form = (
            "d" if isinstance(value, Integral) else ",.0f" if abs(float(value)) >= 10_000 else ".5g"
        )  # ids stay whole
        value = format(value, form).replace("-", "\N{MINUS SIGN}")
    return "" if pd.isna(value) is True else str(value).translate(_ESCAPES)


def _row(cells: Any) -> str:
    return " & ".join(cells) + r" \\"


def tabular(table: pd.DataFrame, labelled: bool) -> str:
    """If `labelled`, the index comes first, and an outer label is written once."""
    count, lines = table.index.nlevels if labelled else 0, []
    for level in range(table.columns.nlevels - 1):
        spans = [(name, len(list(run))) for name, run in groupby(table.columns.get_level_values(level))]
        lines.append(_row([""] * count + [rf"\multicolumn{{{n}}}{{c}}{{{_cell(name)}}}" for name, n in spans]))
    lines += [_row(map(_cell, [*table.index.names[:count], *table.columns.get_level_values(-1)])), r"\midrule"]
    last: tuple[Any, ...] = ()
    for key, values in zip(table.index, table.to_numpy(dtype=object), strict=True):
        stub = (key if count > 1 else (key,))[:count]
        shown = ["" if k < count - 1 and stub[: k + 1] == last[: k + 1] else label for k, label in enumerate(stub)]
        if "rule_before" in table.attrs and stub == (table.attrs["rule_before"],):
            lines.append(r"\midrule")
        lines.append(_row(map(_cell, [*shown, *values])))
        last = stub
    layout = "l" * count + "r" * table.shape[1]
    return "\n".join([rf"\begin{{tabular}}{{{layout}}}", r"\toprule", *lines, r"\bottomrule", r"\end{tabular}", ""])
