"""Rebuild data/lucas_county.csv.xz from `house` in the R package spData.

Needs Rscript on PATH with spData and sp, for instance from conda-forge's r-spdata.
"""

import io
import subprocess
from pathlib import Path

import pandas as pd

EXPORT = "library(sp); data(house, package = 'spData'); write.csv(as.data.frame(house), row.names = FALSE)"
COLUMNS = {
    "price": "price", "sdate": "date", "TLA": "living_area", "lotsize": "lot_size", "yrbuilt": "year_built",
    "beds": "beds", "baths": "baths", "halfbaths": "half_baths", "rooms": "rooms", "stories": "stories",
    "wall": "wall", "garage": "garage", "garagesqft": "garage_area", "frontage": "frontage", "depth": "depth",
    "long": "x", "lat": "y",
}  # fmt: skip

if __name__ == "__main__":
    text = subprocess.run(["Rscript", "-e", EXPORT], check=True, capture_output=True, text=True).stdout
    sales = pd.read_csv(io.StringIO(text))[list(COLUMNS)].rename(columns=COLUMNS).round(1)
    sales["date"] = pd.to_datetime(sales["date"].astype(str), format="%y%m%d")
    sales.to_csv(Path(__file__).parents[1] / "data" / "lucas_county.csv.xz", index=False)
