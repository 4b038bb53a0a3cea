"""The bundled example data."""

import geopandas as gpd
import numpy as np
import pandas as pd

from pyhedonic import prepare
from pyhedonic.files import shipped
from pyhedonic.inputs import geometry

__all__ = ["lucas_county"]

# Ohio North state plane in metres, as the source gives it.
_CRS = "EPSG:32122"
# The Lucas County Courthouse in Toledo.
_DOWNTOWN = pd.DataFrame({"lon": [-83.5379], "lat": [41.6553]})
_CELL_WIDTH = 1500


def lucas_county() -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """25,357 single-family sales in Lucas County, Ohio, 1993 to 1998, and hexagonal areas for them.

    The sales are the Lucas County Auditor's, by way of the R package spData (CC0). `cell` links them to
    the areas, 1.5 km across, whose terms owe nothing to prices: `downtown_km` from the cell's centre to
    the county courthouse, and `north_km` and `east_km` from there; and `typical_size`, the geometric mean living
    area of the homes sold there, with five of the county's average added so that an empty cell has one.
    """
    table = pd.read_csv(shipped("data") / "lucas_county.csv.xz", parse_dates=["date"])
    sales = gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table["x"], table["y"]), crs=_CRS)
    areas = prepare.hexagons(sales, _CELL_WIDTH)
    degrees, year = sales.geometry.to_crs(4326), sales["date"].dt.year.astype("int64")
    cell = areas["cell"].to_numpy()[geometry.containing(sales.geometry, areas.geometry)]
    sales = sales.assign(year=year, age=year - sales["year_built"], lon=degrees.x, lat=degrees.y, cell=cell)
    centres, downtown = areas.centroid, geometry.require_geometry(_DOWNTOWN, "downtown").to_crs(_CRS).iloc[0]
    size = np.log(sales["living_area"])
    totals = (size - size.mean()).groupby(cell).agg(["sum", "count"]).reindex(areas["cell"], fill_value=0)
    return sales, areas.assign(
        typical_size=np.exp(size.mean() + totals["sum"] / (totals["count"] + 5)).to_numpy(),
        downtown_km=centres.distance(downtown) / 1000,
        east_km=(centres.x - downtown.x) / 1000,
        north_km=(centres.y - downtown.y) / 1000,
    )
