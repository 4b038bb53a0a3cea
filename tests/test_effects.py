"""What is read off a fit agrees with its predictions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from cases import awkward, case, draw_of, fitted, flat
from hypothesis import given, settings
from hypothesis import strategies as st

import pyhedonic as ph

BASE, RNG = awkward("hsar"), np.random.default_rng(3)
AREAS = BASE.areas.assign(
    km=RNG.uniform(1, 12, 40),
    income=RNG.lognormal(10.5, 0.4, 40),
    zone=np.resize(list("abc"), 40),
    rail=np.arange(40) % 2,
)
SALES = BASE.sales.assign(
    m2=RNG.lognormal(4.6, 0.3, 280),
    baths=RNG.integers(1, 4, 280),
    age=RNG.integers(0, 80, 280),
    parking=RNG.integers(0, 2, 280),
    kind=RNG.choice(["flat", "ranch", "villa"], 280),
    year=RNG.integers(2010, 2014, 280),
)
SALES["price"] *= SALES["m2"] ** (0.5 + 0.06 * SALES["parking"]) * np.exp(-((SALES["age"] / 90) ** 2)) / 10
SALES["tame"] = 1e4 * SALES["price"] ** 0.2


@cache
def fit_of(formula, model="multilevel"):
    return BASE.but(model=model, formula=formula, sales=SALES, areas=AREAS).sketch()


def prices(fit, variable, value):
    """Draws of each home's price with the column set, all with the same noise taken out."""
    homes, areas = (t.assign(**{variable: value(t[variable])}) if variable in t else t for t in (SALES, AREAS))
    errors = type(fit.regression).errors
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(fit.regression), "errors", lambda *arguments: 0 * errors(*arguments))
        return flat(fit.predict_draws(homes, areas))


SALE_TERMS = [
    *("log(m2)", "log(m2) * parking", "log1p(baths)", "age + I(age^2)", "s(age, k=4)", "kind", "kind * baths"),
    *("te(m2, year, k=3)", "bs(age, df=4):parking", "scale(m2)", "C(baths)", "re(kind)", "I(m2 / baths)"),
]
AREA_TERMS = ["km", "km + I(km**2)", "log(income)", "zone", "rail * log(km)", "poly(km, 2)"]
MOVES = {"parking": (0, 1), "rail": (0, 1), "kind": ("flat", "villa"), "zone": ("a", "c")}


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(SALE_TERMS), min_size=1, max_size=2, unique=True),
    st.sampled_from(AREA_TERMS),
    st.sampled_from(["multilevel", "hsar", "hsdm", "hslx", "hsem"]),
    st.sampled_from(["log(price)", "log10(price / 1000)", "sqrt(tame)"]),
)
def test_every_reported_effect_is_that_of_predicting_again(sale_terms, area_terms, model, left):
    try:
        fit = fit_of(f"{left} ~ {' + '.join(sale_terms)} | {area_terms}", model)
    except ph.InputError as error:
        assert "collinear" in str(error)
        return
    formula, table = fit.regression.design.formula, fit.summary()
    for variable in [*formula.sale.columns, *formula.area.columns]:
        ends = MOVES.get(variable) or ((1, 3) if variable == "baths" and "C(baths)" in sale_terms else None)
        before, after = [lambda _, end=end: end for end in ends] if ends else (lambda x: x, lambda x: x + 1)
        before, after = prices(fit, variable, before), prices(fit, variable, after)
        found = fit.marginal_effects(variable).isel(variable=-1)
        np.testing.assert_allclose(flat(found["value"]), (after - before).mean(axis=1), rtol=1e-5, atol=0.01)
        np.testing.assert_allclose(
            flat(found["percent"]), 100 * (after / before - 1).mean(axis=1), rtol=1e-5, atol=1e-6
        )
        for _, row in table[table["variable"] == variable].tail(1).iterrows() if "log" in left else ():
            quoted = fit.marginal_effects(variable, step="1%" if row["percent_per"] == "+1%" else None)
            assert row["percent"] == pytest.approx(
                quoted["percent"].isel(variable=-1).median().item(), rel=1e-3, abs=1e-3
            )
        if variable in formula.area.columns:
            change = formula.response.values(pd.DataFrame({formula.response.name: after[0]}))
            change = change - formula.response.values(pd.DataFrame({formula.response.name: before[0]}))
            total = fit.impacts("sales", terms=[variable], step=None if ends else 1)["total"][0, 0, -1]
            assert total == pytest.approx(change.mean(), rel=1e-5, abs=1e-8)


def test_effects_in_closed_form():
    fit = fit_of("log(price) ~ log(m2) * parking + log1p(baths) + age + I(age**2) + C(year) + I(x2 > 0)")
    beta, table = fit.posterior["beta"], fit.summary()
    b = {term: flat(beta.sel(term=term))[:, None] for term in beta["term"].values}
    m2, baths, age = (SALES[name].to_numpy() for name in ("m2", "baths", "age"))
    for row, (per, change) in {
        "parking": ("0 to 1", b["parking"] + b["log(m2):parking"] * np.log(m2)),
        "log(m2)": ("+1%", (b["log(m2)"] + b["log(m2):parking"] * SALES["parking"].to_numpy()) * np.log(1.01)),
        "log1p(baths)": ("+1", b["log1p(baths)"] * np.log((baths + 2) / (baths + 1))),
        "age": ("+1", b["age"] + b["I(age ** 2)"] * (2 * age + 1)),
        "C(year)[T.2012]": ("2010 to 2012", b["C(year)[T.2012]"]),
        "I(x2 > 0)": ("0 to 1", b["I(x2 > 0)"]),
    }.items():
        expected = np.quantile(100 * np.expm1(change).mean(axis=1), [0.5, 0.05, 0.95])
        found = table.loc[f"beta[{row}]"]
        assert found[["percent", "percent_lower", "percent_upper"]].tolist() == pytest.approx(expected, rel=1e-4)
        assert found["percent_per"] == per
    assert table.loc[["beta[log(m2):parking]", "beta[I(age ** 2)]"], "percent"].isna().all()
    assert "m2 +1%" in repr(fit)


def test_steps_homes_and_labels():
    fit = fit_of("log(price) ~ log(m2) + C(kind, Treatment('ranch')) + parking")
    found = fit.marginal_effects(homes=SALES[:1], step={"m2": 10})
    assert found["variable"].values.tolist() == ["m2", "kind[flat]", "kind[villa]", "parking"]
    assert ph.summarize(found).loc["value", "per"].tolist() == ["+10", "ranch to flat", "ranch to villa", "0 to 1"]
    slope = flat(fit.posterior["beta"])[:, 0]
    np.testing.assert_allclose(flat(found["percent"])[:, 0], 100 * ((1 + 10 / SALES["m2"][0]) ** slope - 1))
    for arguments, message in (
        ({"variables": "log(m2)"}, "reads a column 'log"),
        ({"step": 0}, "other than 0"),
        ({"step": {"m3": 1}}, "'m3'"),
        ({"variables": "m2", "step": -999}, "Cannot move 'm2' by -999"),
    ):
        with pytest.raises(ph.InputError, match=message):
            fit.marginal_effects(**arguments)


def test_flood_effects_are_discounted():
    fit, sales = fitted("flood"), case("flood").sales
    change = fit.predict(sales.assign(coast_km=sales["coast_km"] + 1))["mean"] - fit.predict(sales)["mean"]
    assert fit.marginal_effects("coast_km")["value"].mean() == pytest.approx(change.mean(), rel=1e-6)
    with pytest.raises(ph.InputError, match=r"ph\.flood\.losses"):
        fit.marginal_effects("lot_wet")


def test_impacts_go_by_column_through_all_its_terms():
    fit, km = fit_of("log(price) ~ x1 | km + I(km**2) + log(income) + zone", "hsdm"), AREAS["km"].to_numpy()
    found, p = fit.impacts("each"), draw_of(fit, 0, 0)
    assert dict(found["per"].to_series()) == {
        "km": "+1",
        "log(income)": "+1%",
        "zone[T.b]": "a to b",
        "zone[T.c]": "a to c",
    }
    inverse = np.linalg.inv(np.eye(40) - p["rho"] * BASE.W)
    S = [inverse @ (gamma * np.eye(40) + theta * BASE.W) for gamma, theta in zip(p["gamma"], p["theta"], strict=True)]
    for term, each in {"km": S[0] + S[1] * (2 * km + 1), "log(income)": S[2] * np.log(1.01)}.items():
        np.testing.assert_allclose(found["direct"].sel(area_term=term)[0, 0], np.diag(each), atol=1e-8)
        np.testing.assert_allclose(found["total"].sel(area_term=term)[0, 0], each.sum(axis=1), atol=1e-8)
        assert fit.impacts()["direct"].sel(area_term=term)[0, 0] == pytest.approx(np.diag(each).mean())
    assert ph.plots.impacts(fit).axes[1].get_title() == "+1% income"


def test_a_logged_area_term_has_one_step_in_the_summary_and_the_impacts():
    fit = fit_of("log(price) ~ x1 | log(income)")
    row, impact = fit.summary().loc["gamma[log(income)]"], ph.summarize(fit.impacts(percent=True)).loc["total"].iloc[0]
    assert (row["percent_per"], row["percent"]) == (impact["per"], pytest.approx(impact["median"]))


@pytest.mark.parametrize("name", ["multilevel", "hslx", "hsar", "hsdm", "hsem", "mesf", "hsar_robust"])
def test_a_policy_change_goes_through_the_filter(name):
    fit, given = fitted(name), awkward(name)
    raised = 2.0 * (given.areas["area"] <= 8)
    changed = given.areas.assign(z1=given.areas["z1"] + raised)
    p, area = draw_of(fit, 1, 2), given.sales["area"] - 1
    rho = p["rho"] if name in ("hsar", "hsdm", "hsar_robust") else 0
    expected = np.linalg.solve(np.eye(40) - rho * given.W, p["gamma"] * raised + p.get("theta", 0) * given.W @ raised)
    before = fit.predict_draws(given.sales, seed=1)[1, 2]
    for areas in (changed, changed[:8][::-1], changed.assign(z1=changed["z1"].where(raised > 0))):
        after = fit.predict_draws(given.sales, areas, seed=1)[1, 2]
        np.testing.assert_allclose(np.log(after / before), expected[area], atol=1e-7)
    carrying = given.sales.assign(z1=changed["z1"].to_numpy()[area])
    if rho or "theta" in p:
        with pytest.raises(ph.InputError, match="pass it in `areas`"):
            fit.predict(carrying)
    else:
        pd.testing.assert_frame_equal(fit.predict(carrying), fit.predict(given.sales, changed))


def located():
    """A market that gets dearer to the east, with homes that get smaller there."""
    market = ph.simulate.market("multilevel", sales=1500, areas=49, empty=0.1, area_terms=0, tau=0.03, seed=1)
    centres = market.areas.centroid.iloc[market.sales["area"] - 1]
    x, y = (
        axis.to_numpy() + np.random.default_rng(1).normal(0, 150, (2, 1500))[k]
        for k, axis in enumerate([centres.x, centres.y])
    )
    sales = market.sales.assign(x=x, y=y, to_shore=8 - x / 1000, town=np.where(centres.x > 3000, "east", "west"))
    sales = sales.assign(x1=sales["x1"] - x / 3000, price=sales["price"] * np.exp(x / 5000))
    return market.areas, sales


@pytest.mark.parametrize("right", ["x1 + s(x, y, k=12)", "x1 * x + y", "x1 + to_shore", "x1 + town"])
def test_the_level_is_the_same_house_in_each_area(right):
    areas, sales = located()
    fit = BASE.but(model="multilevel", formula=f"log(price) ~ {right}", sales=sales, areas=areas).sketch(
        weights="queen"
    )
    house = sales.assign(x1=sales["x1"].mean())
    expected, table = np.log(fit.predict(house)["median"]).groupby(sales["area"]).mean(), fit.area_table()
    np.testing.assert_allclose(table["level"][expected.index], expected, atol=0.01)
    assert np.corrcoef(table["level"], table.centroid.x)[0, 1] > 0.95 and (table["sales"] == 0).sum() == 5
    bare = fit.area_table(location=[])
    assert np.ptp(bare["level"] - bare["alpha"]) < 1e-9


def test_the_complete_dic_does_not_depend_on_the_logs_base():
    fits = {left: fit_of(f"{left} ~ x1") for left in ("log(price)", "log10(price / 7)", "sqrt(price)")}
    table = ph.compare(fits)["dic_complete_diff"]
    assert table[["log(price)", "log10(price / 7)"]].max() < 0.5 and np.isnan(table["sqrt(price)"])


def test_draws_of_separate_calls_are_independent():
    fit, homes = fitted("hsar"), BASE.sales[:16]
    apart = sum(flat(fit.predict_draws(homes[k : k + 1]))[:, 0] for k in range(16))
    assert apart.std() == pytest.approx(flat(fit.predict_draws(homes)).sum(axis=1).std(), rel=0.25)


def test_draws_stop_a_hundredfold_from_their_expectation():
    regression = fitted("hsar_robust").regression
    errors = regression.errors({"sigma": np.array([0.3]), "nu": np.array([1.1])}, 9999, np.random.default_rng(0))
    assert np.abs(errors).max() == pytest.approx(np.log(100))


def test_a_value_beyond_the_fitted_range_is_flagged_by_name():
    fit = fit_of("log(price) ~ baths + bs(age, df=4) + s(m2, k=4) + re(kind) + C(year) | km")
    homes = SALES.iloc[[0] * 5].assign(baths=[2, 175, 2, 0, 2], age=[9, 9, 9999, -5, 9], kind=[*["flat"] * 4, "yurt"])
    found = fit.predict(homes)
    assert found["status"].tolist() == [
        *("ok", "baths is out of range", "age is out of range"),
        *("baths is out of range; age is out of range", "kind has a new level"),
    ]
    assert found["extrapolated"].tolist() == [False, *[True] * 4]
    assert fit.predict(SALES[:1], AREAS.assign(km=99))["status"].item() == "km is out of range"


def test_a_later_year_gets_advice_that_follows_the_market():
    with pytest.raises(ph.InputError, match=r"set year to 2013.*trend") as raised:
        fit_of("log(price) ~ C(year)").predict(SALES.assign(year=2014))
    assert "re(" not in str(raised.value)


@pytest.mark.parametrize("right", ["poly(date.dt.year, 2)", "bs(date.dt.year, df=3)", "I(date.dt.year):age"])
def test_a_later_date_is_flagged_in_any_term(right):
    sales = SALES.assign(date=pd.to_datetime(SALES["year"].astype(str)))
    fit = BASE.but(model="hedonic", formula=f"log(price) ~ {right}", sales=sales).sketch()
    homes = sales[:2].assign(date=pd.to_datetime(["2013-06-01", "2040-01-01"]))
    assert fit.predict(homes)["status"].tolist() == ["ok", "date is out of range"]


def test_a_change_of_areas_is_never_lost_or_made_by_accident():
    fit, carrying = fit_of("log(price) ~ x1 | km + rail", "hsar"), SALES.merge(AREAS[["area", "km"]], how="left")
    for rows in (carrying.round({"km": 5}), SALES.assign(KM=200)):
        pd.testing.assert_frame_equal(fit.predict(rows), fit.predict(SALES))
    with pytest.raises(ph.InputError, match="none of the fit's areas"):
        fit.predict(SALES, AREAS.assign(area=AREAS["area"] + 100))
    with pytest.raises(ph.InputError, match="different values of 'km'"):
        fit.predict(carrying.assign(km=carrying["km"] + 1), AREAS)
    assert fit.impacts(step=10)["per"].values.tolist() == ["+10", "0 to 1"]
