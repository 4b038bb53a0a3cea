"""A simulated market from any area model."""

from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from pyhedonic import fitting, zoo
from pyhedonic.arrays import Array
from pyhedonic.errors import InputError
from pyhedonic.inputs import design
from pyhedonic.inputs.response import FARTHEST
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.inputs.weights import Weights
from pyhedonic.limits import require_within
from pyhedonic.prepare import lattice_hexagons
from pyhedonic.regressions.area import AreaRegression
from pyhedonic.regressions.base import NOISE_PREFIX
from pyhedonic.zoo.base import AreaModel
from pyhedonic.zoo.flood import Flood


@dataclass(frozen=True)
class Market:
    """Simulated tables, with the area ids in "area"; the formula that made them; and the true parameters."""

    sales: pd.DataFrame
    areas: gpd.GeoDataFrame
    formula: str
    truth: dict[str, Any]


def _map(count: int, rng: np.random.Generator) -> gpd.GeoDataFrame:
    """Irregular cells about a kilometre across, with six neighbours on average."""
    side = int(np.ceil(np.sqrt(count)))
    row, column = np.divmod(np.arange(count), side)
    outline = lattice_hexagons(np.c_[2 * column + row % 2, 3 * row], 1000)
    seeds = shapely.get_coordinates(shapely.centroid(outline)) + rng.uniform(-300, 300, (count, 2))
    frame = shapely.box(*shapely.total_bounds(outline))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=frame, ordered=True))
    return gpd.GeoDataFrame({"area": np.arange(1, count + 1)}, geometry=shapely.intersection(cells, frame))


def _places(polygons: Array, rng: np.random.Generator) -> Array:
    """A point in each polygon."""
    corners, points = shapely.bounds(polygons), shapely.get_coordinates(shapely.point_on_surface(polygons))
    for _ in range(8):
        tried = rng.uniform(corners[:, :2], corners[:, 2:])
        points = np.where(shapely.contains_xy(polygons, tried)[:, None], tried, points)
    return points


def _smooth_coef(terms: TermMatrix, scales: dict[str, float], prefix: str, rng: np.random.Generator) -> Array:
    """From their prior; but a straight part, whose prior is very wide, has an sd of 0.1."""
    sds = []
    for smooth in terms.smooths:
        pieces = (penalty / max(scales[prefix + name], 1e-100) ** 2 for name, penalty in smooth.penalties.items())
        precision = sum(pieces, np.zeros(len(smooth.keep)))
        sds.append(np.where(precision > 0, precision, 100) ** -0.5)
    return rng.normal(0, np.concatenate(sds))


def market(
    model: str | zoo.Model = "hsar",
    *,
    sales: int = 2000,
    areas: int | gpd.GeoDataFrame = 100,
    sale_terms: int = 3,
    area_terms: int = 2,
    terms: str = "",
    empty: float = 0.0,
    weights: Weights = "queen",
    seed: int = 0,
    **truth: Any,
) -> Market:
    """Simulate log prices from an area model, with standard normal terms x1, x2, ... and z1, z2, ...

    `areas` is a count, or your own polygons. A share `empty` of them gets no sale, and the others get
    at least one each and then uneven numbers. Set parameters by name, as in `rho=0.9` or `beta=[...]`;
    the defaults are intercept 12, sigma 0.3, tau 0.15, rho 0.6, nu 4, skew -0.3, omega 1, kappa 1, and random
    coefficients. For `mesf`, every candidate eigenvector has one. No error moves a price more than 25-fold.

    `terms` adds to the formula, as in "re(area, by=x1) + trend(date) + field(x, y)", and the model may have a `noise`
    formula. The sales then have a `date` within five years, and a place `x`, `y`. Their effects are drawn with the
    scales `smooth_sd`, 0.1 by default, and those of noise have `noise_beta`.
    """
    model, rng = fitting.as_model(model), np.random.default_rng(seed)
    if not isinstance(model, AreaModel) or isinstance(model, Flood) or not 0 <= empty < 1:
        raise InputError("market() needs an area model, and a share of empty areas from 0 to under 1.")
    require_within("sales", sales)
    require_within("areas", len(areas) if isinstance(areas, pd.DataFrame) else areas)
    table = areas.assign(area=np.arange(1, len(areas) + 1)) if isinstance(areas, pd.DataFrame) else _map(areas, rng)
    x, z = ([f"{letter}{k + 1}" for k in range(count)] for letter, count in (("x", sale_terms), ("z", area_terms)))
    table = table.assign(**{name: rng.normal(size=len(table)) for name in z})
    sold = rng.permutation(len(table))[: min(sales, max(1, round((1 - empty) * len(table))))]
    where = np.r_[sold, rng.choice(sold, sales - len(sold), p=rng.dirichlet(np.full(len(sold), 3)))]
    rows = pd.DataFrame(rng.normal(size=(sales, sale_terms)), columns=x)
    rows = rows.assign(area=rng.permutation(where) + 1, price=1 + rng.lognormal(size=sales) ** 0.1)
    if terms or model.noise:
        rows["date"] = pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(1826, size=sales), "D")
        rows[["x", "y"]] = _places(table.geometry.to_numpy()[rows["area"] - 1], rng)
    formula = f"log(price) ~ {' + '.join(filter(None, [*x, terms])) or 1}"
    if z:
        formula += f" | {' + '.join(z)}"

    layout = design.build(
        formula, rows, table, "area", needs_graph=model.needs_graph, noise=model.noise, weights=weights
    )
    regression = model.unselected().bind(layout, None)
    assert isinstance(regression, AreaRegression)
    values = {"intercept": 12, "sigma": 0.3, "tau": 0.15, "rho": 0.6, "nu": 4, "skew": -0.3, "omega": 1, "kappa": 1}
    values = {name: value for name, value in values.items() if name in regression.priors}
    sizes = {"beta": len(layout.X.names)} | {name: block.shape[1] for name, block in regression.columns.items()}
    further = {"smooth_sd": len(regression.scales), "noise_beta": len(layout.noise.names)}
    sizes |= {name: size for name, size in further.items() if size}
    if unknown := set(truth) - {*values, *sizes}:
        raise InputError(f"{model.name} has no parameter {unknown.pop()!r}. It has: {', '.join([*values, *sizes])}.")
    drawn: dict[str, Any] = {name: float(truth.get(name, value)) for name, value in values.items()}
    for name, size in sizes.items():
        spread = regression.delta_sd(drawn.get("omega", 1), drawn.get("kappa", 1)) if name == "delta" else 0.1
        default = 0.1 if name == "smooth_sd" else spread * rng.normal(size=size)
        drawn[name] = np.broadcast_to(truth.get(name, default), size).astype(float)
    for name, matrix, prefix in (("smooth_coef", layout.X, ""), ("noise_smooth_coef", layout.noise, NOISE_PREFIX)):
        if matrix.smooths:
            drawn[name] = _smooth_coef(
                matrix, dict(zip(regression.scales, drawn["smooth_sd"], strict=True)), prefix, rng
            )
    drawn["alpha"] = regression.draw_effects(drawn, rng)
    noise_coef = np.r_[drawn.get("noise_beta", []), drawn.get("noise_smooth_coef", [])]
    draws = {name: np.asarray(value)[..., None] for name, value in (drawn | {"noise_coef": noise_coef}).items()}
    errors = regression.errors(regression.at(draws, slice(None)), sales, rng)[:, 0]
    errors = errors.clip(-0.7 * FARTHEST, 0.7 * FARTHEST)  # well inside what a fit takes for a sale
    y = layout.X @ np.r_[drawn["beta"], drawn.get("smooth_coef", [])] + drawn["alpha"][layout.area] + errors
    return Market(rows.assign(price=np.exp(y)), table, formula, drawn)
