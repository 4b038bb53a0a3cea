"""Plots show the numbers that they claim to, and the report is whole and inert."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from cases import awkward, coast, fitted, flooded
from matplotlib.text import Text

import pyhedonic as ph


def texts(drawn):
    figure = drawn.figure
    figure.canvas.draw()
    return " | ".join(item.get_text() for item in figure.findobj(Text))


def matches():
    return ph.flood.match(coast().sales, flooded="lot_wet", exact="county", nearest=["coast_km", "year"])


def points():
    given = awkward("hsar")
    centres = given.areas.centroid.iloc[given.sales["area"] - 1]
    return given.sales.assign(x=centres.x.to_numpy(), y=centres.y.to_numpy())


def dijon():
    return {name: awkward("hsar").but(model=name).sketch() for name in ("hsar", "hslx")}


PLOTS = {
    "no sale": lambda: ph.plots.area_map(fitted("hsar")),
    "Posterior sd": lambda: ph.plots.area_map(fitted("hsar"), "level_sd"),
    "Mean price": lambda: ph.plots.area_map(fitted("hsar"), "mean_price"),
    "Eigenvector filter": lambda: ph.plots.area_map(fitted("mesf"), "filter"),
    "not significant": lambda: ph.plots.cluster_map(fitted("hsar")),
    "Indirect impact of +1 z1": lambda: ph.plots.impact_map(fitted("hsdm"), "z1"),
    "against actual": lambda: ph.plots.prediction_map(fitted("hsar"), points(), errors=True),
    "price_per_sqft": lambda: ph.plots.value_map(coast().sales, "price_per_sqft"),
    "theta[z1]": lambda: ph.plots.coefficients(dijon()),
    "percent of price": lambda: ph.plots.impacts(dijon()),
    "Marginal DIC": lambda: ph.plots.comparison(ph.compare(dijon())),
    "Observed price": lambda: ph.plots.observed_against_predicted(fitted("hsar")),
    "Fitted price": lambda: ph.plots.residuals(fitted("hsar_robust")),
    "simulated from the fit": lambda: ph.plots.predictive_check(fitted("hsar")),
    "re(year)": lambda: ph.plots.smooths(fitted("flood", True)),
    "year = 2016": lambda: ph.plots.smooth_map(
        flooded("flood").but(model="hedonic", formula="price_per_sqft ~ te(lon, lat, year, k=3)").sketch(area="block")
    ),
    "floor_area": lambda: ph.plots.distribution(coast().sales, ["floor_area"], log=True, by="year"),
    "beyond the data": lambda: ph.plots.flood_curves(fitted("flood")),
    "Share of sales": lambda: ph.plots.discounts(fitted("flood")),
    "dry, not shown": lambda: ph.plots.exposure(coast().sales, coast().bands),
    "surroundings": lambda: ph.plots.counterfactuals(ph.flood.lot_and_surroundings(fitted("flood"))),
    "2017": lambda: ph.plots.yearly_losses(
        ph.flood.yearly_losses(fitted("flood"), coast().properties, property_id="parcel")
    ),
    "coast_km": lambda: ph.plots.balance(matches()),
    "flooded": lambda: ph.plots.match_map(matches()),
}


@pytest.mark.parametrize("label", PLOTS)
def test_each_plot_draws_with_its_labels(label):
    assert label in texts(PLOTS[label]())


def test_marks_are_where_the_numbers_are():
    fit = fitted("hsar")
    ax, row = ph.plots.coefficients(fit, ["rho"]).axes[0], fit.summary().loc["rho"]
    assert ax.collections[0].get_segments()[0][:, 0].tolist() == [row["lower"], row["upper"]]
    areas, hatched = ph.plots.area_map(fit).collections
    assert len(hatched.get_paths()) == 8
    redness = areas.get_facecolor()[:, 0] - areas.get_facecolor()[:, 2]
    assert np.corrcoef(redness, fit.area_table()["level"])[0, 1] > 0.9


def test_only_a_logged_column_gets_a_log_axis():
    given = awkward("multilevel")
    sales = given.sales.assign(built=np.resize(np.arange(1900, 2000), 280), size=np.exp(given.sales["x1"]))
    fit = given.but(formula="log(price) ~ s(clip(built, 1905, 1995)) + s(log(size))", sales=sales).sketch()
    assert [ax.get_xscale() for ax in ph.plots.smooths(fit).axes] == ["linear", "log"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href") or name.startswith("on")]

    def handle_data(self, data):
        self.text += data


def test_report_is_offline_and_names_stay_text(tmp_path):
    given, nasty = awkward("hsar"), "<script>$\\frac$</script>"
    sales = given.sales.assign(kind=np.resize(["!", nasty], 280))
    fits = {
        "<b>one</b>": given.but(formula="log(price) ~ x1 + kind | z1", sales=sales).sketch(),
        "two": fitted("hsar"),
    }
    page = Page(ph.report(fits, tmp_path / "a.html", title="<i>Title", holdout=sales[:50]).read_text())
    assert not {"script", "b", "i", "link"} & set(page.tags) and page.tags.count("img") > 10
    assert all(re.match("data:image/png|#part", link) for link in page.links)
    for words in (
        nasty,
        "<b>one</b>",
        "<i>Title",
        "All sampler checks passed",
        "HalfT",
        "Impacts",
        "held-out",
        "elpd_loo",
        "LOO by area",
        "Marginal effects",
        "only the sampler's noise",
    ):
        assert words in page.text
    assert "percent_upper" not in page.text  # too wide for a laptop, and given under the marginal effects


def test_flood_report(tmp_path):
    page = Page(ph.report(fitted("flood", True), tmp_path / "a.html").read_text())
    assert "Flood discounts" in page.text and "surroundings" in page.text and "flatters" in page.text


def test_area_results_export_to_geopackage(tmp_path):
    table = fitted("mesf").area_table()
    ph.write(table, tmp_path / "a.gpkg")
    pd.testing.assert_frame_equal(ph.read(tmp_path / "a.gpkg"), table.reset_index())
