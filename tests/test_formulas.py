"""A formula's arithmetic is that of real numbers, nothing in it vanishes, and a row's terms are its own."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyhedonic as ph
from pyhedonic.inputs import columns, terms
from pyhedonic.inputs.formula import Formula

RNG, N = np.random.default_rng(0), 200
HOMES = pd.DataFrame(
    {
        "age": RNG.integers(1, 90, N),
        "lot": RNG.integers(2000, 900_000, N),
        "u": RNG.uniform(0.1, 2, N),
        "pool": RNG.random(N) < 0.4,
        "shed": RNG.random(N) < 0.4,
        "date": pd.date_range("2010", periods=N, freq="15D"),
        "kind": np.resize(["RANCH", "flat", "villa"], N),
        "grade": pd.Categorical(np.resize(["poor", "good", "fine"], N), ["poor", "fair", "good", "fine"], True),
        "cell": np.arange(N) % 90,
    }
    | {name: RNG.normal(50 * k + 50, k + 1, N) for k, name in enumerate(["sq-ft", "sq ft", "m²", "class", "np", "s"])}
)
AGE, LOT, POOL, SHED, U = (HOMES[name].to_numpy(float) for name in ("age", "lot", "pool", "shed", "u"))


def learned(right, table=HOMES):
    part = Formula.parse(f"p ~ {right}").sale
    return terms.learn(part, columns.take(table, part.columns, "sales"))


def scaled(name):
    return (HOMES[name] - HOMES[name].mean()) / HOMES[name].std()


VALUES = {
    "I(age^2)": [AGE**2],
    "I(1 + age^2/100)": [1 + AGE**2 / 100],
    "I((age + u)^2)": [(AGE + U) ** 2],
    "I(-age^2)": [-(AGE**2)],
    "I(age**-1)": [1 / AGE],
    "I(lot**4)": [LOT**4],
    "I(lot*lot*lot*lot)": [LOT**4],
    "np.power(lot, 4)": [LOT**4],
    "I(lot * 10**18)": [LOT * 1e18],
    "poly(lot, 4, raw=True)": [LOT**k for k in (1, 2, 3, 4)],
    "I(date.dt.year**3)": [HOMES["date"].dt.year.to_numpy(float) ** 3],
    "exp10(u)": [10**U],
    "I(pool + shed)": [POOL + SHED],
    "I(pool - shed)": [POOL - SHED],
    "I((age > 9) + (age > 50))": [1.0 * (AGE > 9) + (AGE > 50)],
    "I(~pool & (age > 9))": [(1 - POOL) * (AGE > 9)],
    "log1p(pool)": [np.log1p(POOL)],
    "center(age) + I(center(age)*center(age))": [AGE - AGE.mean(), (AGE - AGE.mean()) ** 2],
    "scale(`sq-ft`) + scale(`sq ft`)": [scaled("sq-ft"), scaled("sq ft")],
    "log(`m²`) + scale(`class`) + log(`np`) + log(s)": [
        np.log(HOMES["m²"]),
        scaled("class"),
        np.log(HOMES["np"]),
        np.log(HOMES["s"]),
    ],
    "I(grade >= 'fair')": [HOMES["grade"] != "poor"],
    "I(kind == 'ranch')": [HOMES["kind"] == "RANCH"],
    "C(kind, Treatment('Villa'))": [HOMES["kind"] == "RANCH", HOMES["kind"] == "flat"],
    "(age + u + lot)^2 - age:lot": [AGE, U, LOT, AGE * U, U * LOT],
}


@pytest.mark.parametrize("right", VALUES)
def test_terms_have_their_real_values_in_any_batch(right):
    X = learned(right)
    np.testing.assert_allclose(X[:], np.array(VALUES[right], dtype=float).T, rtol=1e-12, atol=1e-12)
    plain = columns.take(HOMES, HOMES.columns, "sales")
    np.testing.assert_allclose(X.on(plain[7:8])[:], X[7:8], rtol=1e-12)


def test_names_are_the_users():
    names = learned("C(`class` > 200) + `sq ft`:u + log(`m²`) + C(age // 45)").names
    assert names == ["C(`class` > 200)[T.True]", "log(`m²`)", "C(age // 45)[T.1]", "sq ft:u"]


ARITHMETIC = st.recursive(
    st.sampled_from(["age", "lot", "pool", "shed", "3"]),
    lambda inner: st.tuples(st.sampled_from(["({} + {})", "({} - {})", "({} * {})", "({}^2 + {})"]), inner, inner).map(
        lambda parts: parts[0].format(*parts[1:])
    ),
    max_leaves=6,
)


@given(ARITHMETIC, st.sampled_from(["int32", "uint32", "Int64", "float32", "int64[pyarrow]", "object"]))
def test_no_result_depends_on_how_a_number_is_stored(text, kind):
    stored = HOMES.astype({"age": kind, "lot": kind, "shed": "int8"})
    expected = eval(f"u + {text}".replace("^", "**"), {"age": AGE, "lot": LOT, "pool": POOL, "shed": SHED, "u": U})
    np.testing.assert_allclose(learned(f"I(u + {text})", stored)[:][:, 0], expected, rtol=1e-12)


WRAPPERS = ["center({})", "scale({})", "standardize({})", "I({0} * {0})", "I({} + scale(age))", "abs({})"]
BASES = ["{}", "bs({}, df=4)", "cr({}, df=3)", "cc({}, df=3)", "poly({}, 2)", "s({}, k=4)", "{0}:C(kind)"]


@given(st.lists(st.sampled_from(WRAPPERS), max_size=3), st.sampled_from(BASES), st.integers(0, N - 1))
def test_a_rows_terms_never_depend_on_the_other_rows(wrappers, basis, row):
    text = "u"
    for wrapper in [*wrappers, basis]:
        text = wrapper.format(text)
    X = learned(text)
    again = terms.restore(X.part, X.state, HOMES[row : row + 1])
    np.testing.assert_allclose(again[:], X[row : row + 1], atol=1e-9)


@pytest.mark.parametrize("right", ["I(u - u.mean())", "I(u.rank())", "minimum(cell, cell.max())", "I(u / np.sum(u))"])
def test_terms_that_read_other_rows_are_found(right):
    with pytest.raises(ph.InputError, match="depends on other rows"):
        learned(right).require_rowwise(HOMES)


REFUSED = {
    "age + age**2": r"I\(age\*\*2\)",
    "age + age^2": r"I\(age\*\*2\)",
    "log(age)^2": r"I\(log\(age\)\*\*2\)",
    "age + age:age": r"I\(age\*\*2\)",
    "age*age": r"I\(age\*\*2\)",
    "u + age**0.5": r"I\(age\*\*0.5\)",
    "age - u": "u is not there",
    "lot/age": r"I\(lot / age\)",
    "2:age": "not a term",
    "as.factor(age)": r"C\(x\)",
    "factor(age)": r"C\(x\)",
    "log(lot, 10)": "log10",
    "log(lot, age)": "log10",
    "ifelse(pool, 1, 0)": "np.where",
    "poly(age, 2, raw=TRUE)": "True or False",
    "log(m²)": "backticks",
    "lag(age)": "no function 'lag'",
    "I(age > 9 & pool)": "own parentheses",
    "I(9 < age < 50)": "Join conditions",
    "I(pool ^ shed)": "a != b",
    "I(kind >= 'flat')": "has no order",
    "I(date > '03/04/2012')": "year first",
    "C(cell)*C(age)*kind": "limit is 3,000",
    "(age + u)**30": "make interactions",
    f"({' + '.join(f'x{k}' for k in range(40))})**20": "limit is 3,000",
    " * ".join(f"x{k}" for k in range(40)): "limit is 3,000",
    "bs(u, df=100000)": "limit is 3,000",
    "poly(u, 100000)": "limit is 3,000",
    "C(lot)": "as an id does",
    "re(lot)": "differs for every sale",
}


@pytest.mark.parametrize("right", REFUSED, ids=lambda right: right[:30])
def test_what_would_vanish_or_mislead_is_refused(right):
    with pytest.raises(ph.InputError, match=REFUSED[right]):
        learned(right)
