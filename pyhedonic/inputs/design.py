"""The checked design: everything a model needs from the user's tables, matched by id."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyhedonic.arrays import Array, any_of
from pyhedonic.errors import InputError, listing, warn
from pyhedonic.inputs import areas as area_input
from pyhedonic.inputs import arithmetic, columns, geometry, ids, kinds, screening, terms
from pyhedonic.inputs import weights as weights_input
from pyhedonic.inputs.areas import Areas
from pyhedonic.inputs.formula import Formula, Part
from pyhedonic.inputs.places import Places
from pyhedonic.inputs.terms import TermMatrix
from pyhedonic.limits import require_within


@dataclass(eq=False)
class Design:
    """Sales keep the user's order and index, and hold only the columns that the model reads."""

    formula: Formula
    sales: pd.DataFrame
    y: Array
    X: TermMatrix
    noise: TermMatrix
    areas: Areas
    area_terms: TermMatrix
    W: sparse.csr_array | None
    notes: tuple[str, ...]
    # Columns of the areas that new rows may carry: the sales had none of that name with other values.
    carried: tuple[str, ...] = ()
    rows: Array | slice = field(default_factory=lambda: slice(None))  # which of the user's rows were kept
    # The sales' coordinates, if they came with any; a saved fit has only who is whose neighbour.
    places: Places | None = None

    @property
    def known(self) -> pd.DataFrame:
        """A table with the kinds, levels and ranges of the sales' columns."""
        return self.sales

    def require_sales(self) -> None:
        """Only a `Withheld` design lacks them."""

    @property
    def borrowed(self) -> list[str]:
        """Columns of the areas that the sale terms read."""
        return [name for name in self.formula.sale_columns if name in self.areas.table and name in self.carried]

    @cached_property
    def area(self) -> Array:
        """The position of each sale's innermost area."""
        return self.areas.locate(self.sales)[:, -1]

    @cached_property
    def order(self) -> Array:
        """The sales by area and then by content, so that sums do not depend on the user's order."""
        content = self.sales.drop(columns=self.areas.levels).assign(**{"": self.y})
        return np.lexsort((pd.util.hash_pandas_object(content, index=False).to_numpy(), self.area))

    @cached_property
    def z_mean(self) -> Array:
        return self.area_terms[:].mean(axis=0)

    @cached_property
    def Z(self) -> Array:
        """The area terms, centred over all areas."""
        return self.area_terms[:] - self.z_mean

    @property
    def graph(self) -> sparse.csr_array:
        assert self.W is not None
        return self.W

    def named(self, table: pd.DataFrame, what: str) -> pd.DataFrame:
        """A new table with its headers as the fit spells them, and with coordinates that only its geometry has."""
        wanted = [*self.areas.levels, *self.areas.table.columns] if what == "areas" else list(self.known.columns)
        labels = columns.headers_as(list(columns.require_table(table, what).columns), wanted, f"The table of {what}")
        table = table if labels == list(table.columns) else table.set_axis(labels, axis=1)
        return table if what == "areas" else geometry.with_coordinates(table, self.formula.sale_columns)

    def prices(self, table: pd.DataFrame, what: str) -> Array:
        """What other sales sold for, in the units that are predicted."""
        rows = columns.complete(self.named(table, what), self.formula.left.columns, what, like=self.known)
        return self.formula.response.quantity(rows)


@dataclass(eq=False)
class Withheld(Design):
    """That of a fit saved without its sales. It is given their `outline` as `sales`, and refuses whatever needs more.

    `summaries` holds those attributes of the `Regression` that come from the sales and that predictions need.
    """

    summaries: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._outline = self.sales
        del self.sales, self.y

    @property
    def known(self) -> pd.DataFrame:
        return self._outline

    def require_sales(self) -> None:
        raise InputError("This needs the sales, and the fit was saved with sales=False. Use the whole fit.")

    def __getattr__(self, name: str) -> Any:
        if name in ("sales", "y"):
            self.require_sales()
        raise AttributeError(name)


def outline(known: pd.DataFrame) -> pd.DataFrame:
    """Each column's levels, or its least and greatest value, repeated to one length. A row of it is no sale."""
    values = {
        name: column.drop_duplicates().sort_values().iloc[[0, -1] if column.dtype.kind in "bifM" else slice(None)]
        for name, column in known.items()
    }
    rows = np.arange(max(map(len, values.values())))
    return pd.DataFrame({name: column.iloc[rows % len(column)].set_axis(rows) for name, column in values.items()})


def _row_faults(table: pd.DataFrame, parts: Sequence[Part]) -> columns.Faults:
    """Missing cells and, in the other rows, terms that have no finite value."""
    faults = columns.missing(table)
    whole = ~any_of(faults.values(), len(table))
    for part in parts:
        for fault, rows in part.faults(table[whole] if faults else table).items():
            faults[fault] = np.zeros(len(table), dtype=bool)
            faults[fault][whole] = rows
    return faults


def checked_rows(table: pd.DataFrame, part: Part, fitted: pd.DataFrame, what: str) -> pd.DataFrame:
    """New rows' columns for a part of the formula: complete, and typed as in the fitted table."""
    rows = columns.complete(table, part.columns, what, like=fitted)
    columns.refuse(part.faults(rows), table.index, what)
    return rows


def _levels(area: str | Sequence[str] | None, needed: bool) -> list[str]:
    if area is None and not needed:
        return [area_input.WHOLE]
    levels = [area] if isinstance(area, str) else list(area) if isinstance(area, list | tuple) else []
    if not levels or not all(isinstance(level, str) for level in levels) or len(set(levels)) < len(levels):
        raise InputError(f"`area` must name the column of area ids, or list distinct columns, not {area!r}.")
    return levels


def _usable(index: pd.Index, faults: columns.Faults, drop_invalid: bool, notes: list[str]) -> Array:
    """Which sales have no fault, if the others may be dropped."""
    found = columns.describe(faults, index)
    bad = np.any(list(faults.values()), axis=0)
    if bad.all():
        raise InputError(f"No sale is usable: {found}.")
    if not drop_invalid:
        raise InputError(f"In the sales, {found}. Correct those rows, or drop them with drop_invalid=True.")
    notes.append(warn(f"Dropped {bad.sum():,} of {len(index):,} sales: {found}."))
    return ~bad


def _usable_areas(areas: Areas, part: Part, W: sparse.csr_array | None, notes: list[str]) -> Areas:
    """The areas with every term present, filled from the neighbours in `W` if that is given."""
    if W is not None and (gaps := columns.missing(areas.table)):
        areas = area_input.filled(areas, weights_input.binary(W))
        notes.append(warn(f"Filled from neighbours: {columns.describe(gaps, areas.ids, 'area')}."))
    if faults := _row_faults(areas.table, [part]):
        remedy = "" if W is not None else ", or fill missing numbers from neighbours with fill_areas=True"
        raise InputError(f"In the areas, {columns.describe(faults, areas.ids, 'area')}. Correct them{remedy}.")
    return areas


def _borrowed(formula: Formula, sales: pd.DataFrame, areas: pd.DataFrame, levels: list[str]) -> list[str]:
    """The areas' columns that the sale terms read. Name a term that stands on the wrong side of the bar."""
    names = [name for name in formula.sale_columns if name not in sales and name in areas and name not in levels]
    for name in (name for name in names if name not in formula.noise.columns):
        part = formula.sale.reading(name)
        if part.columns == [name] and not any(e.calls(*arithmetic.SMOOTHS) for e in part.expressions):
            raise InputError(f"The sales have no column {name!r}, but the areas do. Put it after the '|'.")
    for name in formula.area.columns:
        if name not in areas and name in sales and name not in [*levels, *areas.index.names]:
            raise InputError(f"The areas have no column {name!r}, but the sales do. Put it before the '|'.")
    return names


def build(
    formula: str,
    sales: pd.DataFrame,
    areas: pd.DataFrame | None,
    area: str | Sequence[str] | None,
    *,
    needs_graph: bool,
    needs_areas: bool = True,
    sale_columns: Sequence[str] = (),
    noise: str | None = None,
    most_dense: float = 0,
    weights: weights_input.Weights = "queen",
    row_standardize: bool = True,
    drop_invalid: bool = False,
    fill_areas: bool = False,
) -> Design:
    parsed, graph = Formula.parse(formula, noise=noise), weights_input.read(weights)
    levels = _levels(area, needs_areas or areas is not None or bool(parsed.area.terms))
    require_within("sales", len(columns.require_table(sales, "sales")))
    if len(sales) < 3:
        raise InputError(f"There are {len(sales)} sales, and a fit needs at least 3.")
    if areas is None and needs_graph and not isinstance(graph, str) and not parsed.area.columns:
        if len(levels) > 1:
            raise InputError(
                f"Nested areas on a graph need `areas`: a row for each of its ids, with {listing(levels)}."
            )
        areas = pd.DataFrame({levels[-1]: graph.ids})
    borrowed = [] if areas is None else _borrowed(parsed, sales, columns.require_table(areas, "areas"), levels)
    known = None if areas is None else area_input.from_table(areas, levels, [*parsed.area.columns, *borrowed])

    notes: list[str] = []
    given, faults = area_input.assign(sales, known, levels)
    needed = [*parsed.left.columns, *parsed.sale_columns, *sale_columns, *levels]
    needed = [name for name in needed if name not in borrowed]
    needed += parsed.area.columns if known is None else []

    def taken(table: pd.DataFrame) -> pd.DataFrame:
        """Ids keep their spelling if there is a list of areas to match them with."""
        rows = columns.take(table, needed, "sales", ids=levels)
        return rows if known else rows.assign(**{level: kinds.plain(rows[level], is_id=True) for level in levels})

    rows, kept = taken(given), np.arange(len(given))
    own = [parsed.left, *(part.without(borrowed) for part in (parsed.sale, parsed.noise))]
    if faults := faults | _row_faults(rows, own):
        kept = kept[_usable(rows.index, faults, drop_invalid, notes)]
        rows = taken(columns.without_placeholders(rows, kept))

    known, W = known or area_input.from_rows(rows, levels, parsed.area.columns), None
    if needs_graph or (fill_areas and columns.missing(known.table)):
        W = weights_input.matrix(graph, known, row_standardize)
    known = _usable_areas(replace(known, source=None), parsed.area, W if fill_areas else None, notes)
    if W is not None and needs_graph:
        require_within("pairs of links that share an area", int(np.sum(np.diff(W.indptr).astype(float) ** 2)))
        if len(alone := weights_input.islands(W)):
            notes.append(warn(f"Islands, which have no neighbour: {listing(known.ids[alone])}."))
    area_terms = terms.learn(parsed.area, known.table)
    if area_terms.smooths:
        raise InputError(f"{area_terms.smooths[0].name} is among the area terms. Move it before the '|'.")

    of_sales = partial(_of_sales, parsed, known, area_terms, W if needs_graph else None, borrowed, most_dense)
    design = of_sales(rows)
    if gross := screening.gross_prices(parsed.response, rows, design.X.dense, design.area, design.order):
        usable = _usable(rows.index, gross, drop_invalid, notes)
        kept, rows = kept[usable], taken(rows[usable])
        design = of_sales(rows)
    design.notes, design.rows = tuple(notes), kept
    design.carried = _carried(design, given[given.columns.intersection(known.table.columns)].iloc[kept])
    design.places = Places.of(given, kept)
    return design


def _of_sales(
    formula: Formula, areas: Areas, area_terms: TermMatrix, W: sparse.csr_array | None, borrowed: list[str],
    most_dense: float, sales: pd.DataFrame,
) -> Design:  # fmt: skip
    area, level = areas.locate(sales)[:, -1], areas.levels[-1]
    if (stray := area < 0).any():
        raise InputError(
            f"{stray.sum():,} sales have a {level!r} that is not among the areas: "
            f"{ids.mismatch(sales[level][stray], pd.Index(areas.paths[level]))}"
        )
    sales = sales.assign(**{name: areas.table[name].iloc[area].set_axis(sales.index) for name in borrowed})
    for part in (formula.sale, formula.noise) if borrowed else ():
        columns.refuse(part.faults(sales), sales.index, "sales")
    X, y = terms.learn(formula.sale, sales, most_dense), formula.response.values(sales)
    require_within("areas times terms", len(areas) * (X.dense.width + area_terms.width))
    design = Design(formula, sales, y, X, terms.learn(formula.noise, sales), areas, area_terms, W, ())
    design.area = area
    if np.ptp(y) == 0:
        raise InputError(f"{formula.left.expressions[0].text} is the same for every sale. Check the column.")
    return design


def _carried(design: Design, sales: pd.DataFrame) -> tuple[str, ...]:
    table = design.areas.table

    def agrees(name: str) -> bool:
        own = columns.take(sales, [name], "sales", like=table)[name]
        return not columns.differing(own, table[name].iloc[design.area], columns.ROUNDED).any()

    return tuple(name for name in table if name not in sales or agrees(name))
