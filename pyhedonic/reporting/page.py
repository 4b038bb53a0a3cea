"""What a report is made of, and the one self-contained HTML page that holds it."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import pandas as pd

from pyhedonic.files import atomic

_DOTS_PER_INCH, _PIXELS_PER_INCH = 120, 84


@dataclass(frozen=True)
class Item:
    """`content` is a picture or an escaped table; the template escapes `text`."""

    kind: str
    text: str = ""
    content: str = ""
    width: int = 0


def table(rows: pd.DataFrame, folded_under: str = "") -> Item:
    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    with pd.option_context("display.max_colwidth", None):
        return Item("table", folded_under, rows.to_html(escape=True, border=0, na_rep="", float_format=number))


def picture(drawn: Any, description: str) -> Item:
    figure, image = getattr(drawn, "figure", drawn), io.BytesIO()
    try:
        figure.savefig(image, format="png", dpi=_DOTS_PER_INCH)
    finally:
        plt.close(figure)
    width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
    return Item("picture", description, base64.b64encode(image.getvalue()).decode(), width)


def write(target: Path, title: str, chapters: Mapping[str, Sequence[Item]], versions: Mapping[str, str]) -> Path:
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    stan = f" and CmdStan {versions['cmdstan']}" if "cmdstan" in versions else ""
    footer = f"Fitted with pyhedonic {versions['pyhedonic']}{stan}."
    with atomic(target) as scratch:
        scratch.write_text(template.render(title=title, chapters=chapters, footer=footer), encoding="utf-8")
    return target
