"""A self-contained HTML page of text, tables and figures."""

import base64
import io
import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tabmend.core.files import PathLike, stage_output

# The Okabe-Ito palette, which color-blind readers can distinguish.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#7F7F7F", "#F0E442")


def format_plot_label(text: object, max_length: int = 40) -> str:
    """Return a user's `text` on one line, truncated to `max_length`, and escaped so that it is not mathtext."""
    label = " ".join(str(text).split())
    if len(label) > max_length:
        label = label[: max_length - 1] + "…"
    return label.replace("$", r"\$")


def create_figure(
    panel_count: int = 1, max_columns: int | None = None, panel_size: tuple[float, float] = (5.2, 3.8)
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its grid of panels, each of `panel_size` inches. It uses none of pyplot's global state."""
    column_count = min(panel_count, max_columns or panel_count)
    row_count = math.ceil(panel_count / column_count)
    panel_width, panel_height = panel_size
    figure = Figure(figsize=(panel_width * column_count, panel_height * row_count), layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=COLORS)
    return figure, panels


def render_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a label in a script that the font lacks
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _format_cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


@dataclass
class Page:
    """Blocks appear in the order in which they are added. All text is escaped."""

    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def add_heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def add_text(self, *paragraphs: str, important: bool = False) -> None:
        self.blocks += [{"kind": "text", "text": text, "important": important} for text in paragraphs]

    def add_table(self, frame: pd.DataFrame) -> None:
        rows = [[_format_cell(value) for value in row] for row in frame.itertuples(index=False)]
        is_numeric = [dtype.kind in "fiu" for dtype in frame.dtypes]
        self.blocks.append({"kind": "table", "header": list(frame.columns), "rows": rows, "is_numeric": is_numeric})

    def add_figure(self, figure: Figure | bytes, caption: str) -> None:
        """Add a figure, or the contents of a PNG file."""
        png = figure if isinstance(figure, bytes) else render_png(figure)
        self.blocks.append({"kind": "figure", "image": base64.b64encode(png).decode(), "text": caption})

    def write(self, path: PathLike) -> None:
        template = Environment(loader=PackageLoader("tabmend.report", ""), autoescape=True).get_template("page.html")
        with stage_output(path) as temporary_path:
            temporary_path.write_text(template.render(title=self.title, blocks=self.blocks), encoding="utf-8")
