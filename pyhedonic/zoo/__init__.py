"""The models, each a small frozen object of options for one Stan program."""

from pathlib import Path

from pyhedonic.errors import InputError, suggest
from pyhedonic.files import shipped
from pyhedonic.zoo.area import HCAR, HSAR, HSDM, HSEM, HSLX, MESF, Hedonic, HSARRobust, MESFShrunk, Multilevel
from pyhedonic.zoo.base import Model
from pyhedonic.zoo.flood import Flood, FloodFree

__all__ = [
    "HCAR", "HSAR", "HSDM", "HSEM", "HSLX", "MESF", "MODELS", "Flood", "FloodFree", "HSARRobust", "Hedonic",
    "MESFShrunk", "Model", "Multilevel", "named", "textbook",
]  # fmt: skip

MODELS: dict[str, type[Model]] = {
    model.name: model
    for model in (
        Hedonic,
        Multilevel,
        MESF,
        MESFShrunk,
        HSAR,
        HSLX,
        HSDM,
        HSEM,
        HCAR,
        HSARRobust,
        Flood,
        FloodFree,
    )
}


def named(name: str) -> type[Model]:
    """The class of the model with this name."""
    key = str(name).strip().casefold().replace("-", "_")
    if "~" in key:
        raise InputError("The model comes before the formula, as in ph.fit('hsar', formula, sales, areas, area=...).")
    if key not in MODELS:
        raise InputError(f"There is no model {name!r}. {suggest(name, MODELS)}")
    return MODELS[key]


def textbook(name: str) -> Path:
    """A model's plain, one-row-per-sale Stan program, to copy, change and pass as `stan_file`."""
    return shipped("models") / "textbook" / f"{named(name).name}.stan"
