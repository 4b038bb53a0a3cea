"""Alarms: what the boundary assumes of formulaic. A failure here means that a release of it has changed that."""

import re
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest

import pyhedonic as ph
from pyhedonic.inputs import formulaic_compat as compat

TABLE = pd.DataFrame({"a": [1.0, 2, 4, 8, 9, 3], "b": [3.0, 1, 0, 2, 7, 5], "g": list("xyzxyz"), "h": list("ppqqpq")})


def test_only_the_boundary_imports_formulaic():
    files = Path(ph.__file__).parent.rglob("*.py")
    users = [file.name for file in files if re.search(r"(?m)^\s*(from|import) formulaic\b", file.read_text())]
    assert users == ["formulaic_compat.py"]


@pytest.mark.parametrize("right", ["a*b", "(a + b + g)**2", "(a + b + g + h)**3 - a:b", "g/a", "g:h", "a:g + b", "g*h"])
def test_terms_and_columns_are_formulaics_own(right):
    (side,) = compat.parse(f"y ~ {right}").right
    values = {name: TABLE[name].astype(object if name in "gh" else float) for term in side.terms for name in term}
    ours, theirs = compat.Coder(side.terms, {}).code(values, 6), formulaic.model_matrix(right, TABLE).iloc[:, 1:]
    assert ours.names == list(theirs.columns)
    np.testing.assert_array_equal(ours.values.toarray(), theirs)


def test_a_subset_of_terms_keeps_its_levels_and_columns():
    coder, values = compat.Coder([("a",), ("g",), ("a", "g")], {}), {"a": TABLE["a"], "g": TABLE["g"].astype(object)}
    whole = coder.code(values, 6)
    part = coder.code({name: column[1:2].reset_index(drop=True) for name, column in values.items()}, 1, [("a", "g")])
    assert part.names == whole.names[3:] == ["a:g[T.y]", "a:g[T.z]"] and coder.levels == {"g": ["x", "y", "z"]}
    assert part.values.toarray().tolist() == [[2, 0]]


def test_every_transform_is_one_that_was_reviewed():
    assert {"bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize"} == compat.STATEFUL
    assert set(compat.TRANSFORMS) - compat.STATEFUL - compat.NAMESPACES == {
        *("log", "log10", "log2", "exp", "exp2", "C", "I")
    }


@pytest.mark.parametrize("name", sorted(compat.STATEFUL))
def test_transforms_keep_all_that_they_learn_in_their_state(name):
    options, state = {"df": 4} if name in ("bs", "cc", "cr", "cs") else {}, {}

    def values(x):
        found = compat.unwrapped(compat.TRANSFORMS[name](x, _state=state, **options))
        return np.column_stack(list(found.values()) if isinstance(found, dict) else [found])

    whole = values(TABLE["a"])
    np.testing.assert_allclose(values(TABLE["a"][2:3]), whole[2:3])


def test_parsing_runs_nothing(tmp_path):
    compat.parse(f"y ~ I(open('{tmp_path}/ran', 'w'))")
    assert not list(tmp_path.iterdir())
