"""The sizes past which input is refused, before memory runs out."""

from pyhedonic.errors import InputError

# what: (limit, remedy)
LIMITS = {
    "sales": (20_000_000, "Fit each market separately with ph.fit_many."),
    "bytes of text or sheets": (2_000_000_000, "Save it as Parquet, or split it by market."),
    "bytes unpacked from each byte of a file": (200, "If it is a real table, save it as CSV without compression."),
    "areas": (100_000, "Use larger areas, or fit each market separately with ph.fit_many."),
    "links between areas": (5_000_000, "Use sparse weights, such as contiguity or nearest neighbours."),
    "pairs of links that share an area": (1_000_000_000, "Give each area fewer neighbours."),
    "columns of terms": (3_000, "Use fewer knots or interactions. An id or a fine grouping belongs in re()."),
    "effects of terms": (1_000_000, "Use a coarser `spacing` or `every`, or fewer levels."),
    "periods of a trend": (2_000, "Check the earliest and latest dates, or give a longer `every`."),
    "periods beyond the fitted sales": (1_200, "Check the dates."),
    "nodes across a field": (30_000, "Check for a stray coordinate, or give a wider `spacing`."),
    "areas times terms": (50_000_000, "Use fewer terms or larger areas."),
    "sales times terms passed to Stan": (200_000_000, "Use fewer terms, or a model on the fast path."),
    "stored draws (chains x draws x parameters)": (500_000_000, "Ask for fewer draws or chains."),
    "numbers in a Stan program's output": (
        2_000_000_000,
        "Declare `int keep_log_lik` in its data and `vector[keep_log_lik ? N : 0] log_lik`, and y_rep likewise.",
    ),
    "values in one result": (500_000_000, "Ask for fewer draws, rows or terms at a time."),
    "areas in a unit that LOO leaves out": (300, "Leave out a finer `level`."),
    "areas for a dense matrix": (5_000, "Use a stock model, which keeps the graph sparse."),
}


def require_within(what: str, size: int) -> None:
    limit, remedy = LIMITS[what]
    if size > limit:
        raise InputError(f"Too many {what}: {size:,}, and the limit is {limit:,}. {remedy}")


def require_plausible(unpacked: int, packed: int) -> None:
    """Keep a small file from taking great memory. Real tables pack to between a half and a twentieth."""
    if unpacked > 50_000_000:
        require_within("bytes unpacked from each byte of a file", unpacked // max(packed, 1))
