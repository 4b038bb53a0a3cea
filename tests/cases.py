"""Small markets that many tests share. Each is built, and fitted, once a process."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import arviz_stats as azs
import numpy as np
import pandas as pd
from libpysal.weights import W

import pyhedonic as ph
from pyhedonic import fitting

SAVED = Path(__file__).with_name("saved")
AREA_MODELS = [
    "hedonic",
    "multilevel",
    "hslx",
    "hsar",
    "hsdm",
    "hsem",
    "hcar",
    "mesf",
    "mesf_shrunk",
    "hsar_robust",
]
SPATIAL = ["hsar", "hsdm", "hsem", "hcar"]  # with normal errors
GAUSSIAN = ["hedonic", "multilevel", "hslx", "mesf", *SPATIAL]  # given sigma, tau and rho
FLOOD_MODELS = ["flood", "flood_free"]
MODELS = AREA_MODELS + FLOOD_MODELS
TERMS = [
    "re(area, kind)", "re(area, by=x1)", "s(x2, by=kind)", "ti(x1, x2)", "trend(date)", "trend(date, by=kind)",
    "season(date)", "field(x, y)", "field(x, y, by=x1)", "field(x, y, date)", "s(date)", "pairs(x1, x2, date)",
    "rw1(parcel)",
]  # fmt: skip
LEVELS = ["county", "tract", "block_group", "block"]


def graph(links):
    """A libpysal W from {area: neighbours} or {area: {neighbour: weight}}."""
    weights = {a: list(to.values()) if isinstance(to, dict) else [1] * len(to) for a, to in links.items()}
    return W({a: list(to) for a, to in links.items()}, weights, silence_warnings=True)


@dataclass(frozen=True)
class Case:
    model: object
    formula: str
    sales: pd.DataFrame
    areas: pd.DataFrame | None
    options: dict
    W: np.ndarray | None = None  # dense, row-standardised, in the order of the ids

    def call(self, function, **options):
        return function(fitting.as_model(self.model), self.formula, self.sales, self.areas, **self.options | options)

    def fit(self, **options):
        return self.call(ph.fit, **{"seed": 1} | options)

    def sketch(self, **options):
        """A fit with no Stan, for any formula."""
        return self.fit(method="laplace", chains=2, draws=200, **options)

    def regression(self, **options):
        return self.call(fitting.bind, **options)

    def but(self, **changes):
        return replace(self, **changes)

    def textbook(self, **options):
        return self.but(model=replace(self.model, stan_file=ph.zoo.textbook(self.model.name), **options))


@cache
def awkward(name, areas=40, smooth=False):
    """Unequal, one-way weights; an island; empty areas; and terms far from zero."""
    rng = np.random.default_rng(areas)
    places = ph.simulate.market(areas=areas, sales=areas, seed=3).areas[["geometry"]]
    xy = np.c_[places.centroid.x, places.centroid.y]
    nearest = np.argsort(np.linalg.norm(xy[:-1, None] - xy[:-1], axis=2), axis=1)[:, 1:4]
    links = {a + 1: dict(zip((to + 1).tolist(), rng.uniform(0.5, 2, 3), strict=True)) for a, to in enumerate(nearest)}
    links[areas] = {}
    dense = np.zeros((areas, areas))
    for a, to in links.items():
        dense[a - 1, np.array(list(to), dtype=int) - 1] = np.array(list(to.values())) / sum(to.values())
    model = ph.zoo.MESF(select="all", threshold=0.5) if name == "mesf" else ph.zoo.named(name)()
    truth = {"sigma": 0.25} | ({} if name == "hedonic" else {"tau": 0.4})
    market = ph.simulate.market(
        model,
        areas=places,
        sales=7 * areas,
        sale_terms=2,
        area_terms=1,
        empty=0.2,
        weights=graph(links),
        seed=2,
        **truth,
    )
    sales = market.sales.assign(x1=3 * market.sales["x1"] + 10)
    formula = "log(price) ~ x1 + s(x2, k=5) | z1" if smooth else market.formula
    if smooth:
        sales["price"] *= np.exp(0.3 * np.sin(2 * sales["x2"]))
    options = {"area": "area", "weights": graph(links)}
    return Case(model, formula, sales, market.areas.assign(z1=market.areas["z1"] + 5), options, dense)


@cache
def nested(name, errors="normal"):
    """The same, with Student-t errors or not, within 10 wards within 4 towns."""
    given, rng = awkward(name), np.random.default_rng(1)
    areas = given.areas.assign(ward=(given.areas["area"] - 1) // 4).assign(town=lambda table: table["ward"] // 3)
    sales = given.sales.merge(areas[["area", "ward", "town"]], how="left")
    sales["price"] *= np.exp(rng.normal(0, 0.3, 10)[sales["ward"]] + rng.normal(0, 0.3, 4)[sales["town"]])
    options = given.options | {"area": ["town", "ward", "area"]}
    return given.but(model=replace(given.model, errors=errors), sales=sales, areas=areas, options=options)


@cache
def composed(name, errors="normal"):
    """The same, with dense and sparse terms of several kinds, and uneven noise."""
    given, rng = awkward(name), np.random.default_rng(2)
    count, centres = len(given.sales), given.areas.centroid.iloc[given.sales["area"] - 1]
    x, y = np.array([centres.x, centres.y]) + rng.uniform(-400, 400, (2, count))
    date = pd.Timestamp("2015-01-01") + pd.to_timedelta(np.r_[0, rng.integers(1400, size=count - 1)], "D")
    sales = given.sales.assign(x=x, y=y, date=date, parcel=rng.integers(150, size=count))
    sales["kind"] = np.resize(["flat", "house", "barn"], count)
    sales["price"] *= np.exp(0.3 * np.sin(x / 700) + rng.normal(0, 0.15, 150)[sales["parcel"]])
    terms = "x1 + s(x2, k=4) + re(area, by=x1) + re(parcel) + trend(date, every='year') + field(x, y, spacing=1500)"
    model = replace(given.model, errors=errors, noise="x1 + s(x2, k=4) + re(parcel)")
    return given.but(model=model, formula=f"log(price) ~ {terms} | z1", sales=sales)


@cache
def coast():
    return ph.simulate.coast(sales=400, counts=(3, 6, 12, 48), years=range(2015, 2018), gamma=0.25, seed=4)


@cache
def flooded(name, smooth=False):
    model = ph.zoo.named(name)(exposure=["lot_wet", "road_wet"], floor_area="floor_area")
    formula = "price_per_sqft ~ log(floor_area) + " + ("s(coast_km, k=4) + re(year)" if smooth else "coast_km")
    return Case(model, formula, coast().sales, None, {"area": LEVELS[1:]})


@cache
def logged(name, errors="normal"):
    """The same for a log price; with other than normal errors, uneven noise and sparse terms too."""
    given, rich = flooded(name), errors != "normal"
    model = replace(given.model, errors=errors, noise="coast_km" if rich else None, log=True)
    formula = "log(price_per_sqft) ~ log(floor_area) + s(coast_km, k=4)" + " + re(year) + re(tract, year)" * rich
    return given.but(model=model, formula=formula)


def case(name, smooth=False):
    return flooded(name, smooth) if name in FLOOD_MODELS else awkward(name, smooth=smooth)


@cache
def sampled(name, smooth=False):
    """A fresh fit, by Stan."""
    return case(name, smooth).fit()


@cache
def fitted(name, smooth=False):
    """A saved fit of the same case, with 4 chains of 250 draws."""
    return ph.load(SAVED / "format-2" / f"{name}{'-smooth' * smooth}.nc")


def z_scores(a, b):
    """Differences of two fits' means and mean absolute deviations, in Monte Carlo errors: an array a variable."""
    # Levels are compared at the mean of X: at raw zero, the slopes' one error would be counted in them all.
    x_mean = b.regression.moments.x_mean[: b.posterior.sizes["term"]]
    a, b = (
        p.assign({n: p[n] + (p["beta"] * x_mean).sum("term") for n in ("intercept", "alpha", "alpha_outer") if n in p})
        for p in (a.posterior, b.posterior[list(a.posterior)])
    )
    centre = a.mean(("chain", "draw"))
    for first, second in ((a, b), (abs(a - centre), abs(b - centre))):
        error = np.sqrt(azs.mcse(first) ** 2 + azs.mcse(second) ** 2)
        z = (first.mean(("chain", "draw")) - second.mean(("chain", "draw"))) / error
        yield from (variable.to_numpy().ravel() for variable in z.values())


def draw_of(fit, chain, draw):
    """One draw, by name."""
    return {name: values.to_numpy() for name, values in fit.posterior.isel(chain=chain, draw=draw).items()}


def flat(variable):
    """An array with one row a draw."""
    return variable.to_numpy().reshape(-1, *variable.shape[2:])
