"""Matplotlib figures in one style: print quality, colorblind-safe and byte-reproducible."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from math import ceil
from pathlib import Path
from textwrap import wrap

import pandas as pd
from cycler import cycler
from matplotlib import font_manager, style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox
from noto_cjk_sans_jp_regular import FONT_PATH

from neural_ensembles.utils.text import format_number

# The Okabe-Ito palette. Repeat whatever a color encodes in a marker or a line style.
BLUE, VERMILION, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
PURPLE, SKY, GRAY, INK = "#cc79a7", "#56b4e9", "#7a7f87", "#1f2328"
COLORS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, GRAY, INK)
MARGIN_COLOR = "#e9ebee"
# The line color, marker and marker fill of each finding.
FINDING_STYLES = {
    "better": (BLUE, "o", BLUE),
    "worse": (VERMILION, "s", VERMILION),
    "equivalent": (GREEN, "^", GREEN),
    "unclear": (GRAY, "o", "white"),
}
PAGE_WIDTH = 6.5  # inches of text on A4 or Letter
PHONE_WIDTH = 3.5  # inches; a 390 px viewport shows them at about 100 px each
MIN_FONT_SIZE = 7.5  # points: over 10 px at that scale

# Matplotlib's default font has no Chinese, Japanese or Korean (CJK) glyphs.
font_manager.fontManager.addfont(str(FONT_PATH))
_FIRST_CJK_CHARACTER = "\u2e80"

_STYLE: dict[str, object] = {
    "axes.edgecolor": GRAY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.linewidth": 0.6,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "figure.dpi": 220,  # also for the layout: small text measures narrower at a lower DPI
    "figure.labelsize": 8.5,
    "font.family": ["DejaVu Sans", "Noto Sans CJK JP"],
    "font.size": 8.5,
    "grid.color": "#e6e8eb",
    "grid.linewidth": 0.6,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "text.color": INK,
    "text.parse_math": False,  # a $ in a user's label is literal
    "xtick.color": GRAY,
    "xtick.labelcolor": INK,
    "xtick.labelsize": 8,
    "ytick.color": GRAY,
    "ytick.labelcolor": INK,
    "ytick.labelsize": 8,
}


@dataclass(frozen=True, eq=False)
class Chart:
    """A lazily drawn figure: `draw` is called once, on an empty figure of `size` inches.

    `name` is the stem of its files. A page shows `title` and `note` below it, and omits a chart
    that `is_blank`, whose files are still written. A chart wider than `PHONE_WIDTH` is redrawn at
    that width and `phone_height` for narrow viewports. `label` overrides the automatic number.
    """

    name: str
    title: str
    draw: Callable[[Figure], object]
    size: tuple[float, float] = (PAGE_WIDTH, 3.2)
    note: str = ""
    is_blank: bool = False
    phone_height: float | None = None
    label: str = ""

    @property
    def phone_version(self) -> Chart | None:
        """The same chart at `PHONE_WIDTH`, or None if it is no wider than that."""
        width, height = self.size
        size = PHONE_WIDTH, self.phone_height or height
        return replace(self, size=size) if width > PHONE_WIDTH else None

    def write_file(self, path: Path, notice: str | None = None) -> None:
        """Write PNG or PDF, according to the suffix of `path`."""
        path.write_bytes(self.render_image(path.suffix[1:], notice))

    def render_image(self, file_format: str, notice: str | None = None) -> bytes:
        metadata = {"CreationDate": None} if file_format == "pdf" else {}
        with style.context(["default", _STYLE]):
            figure, file = self._figure, BytesIO()
            bounds = _add_notice(figure, notice) if notice else None
            # TrueType is slow to embed, and a figure with a notice is not for publication.
            with style.context({"pdf.fonttype": 3 if notice else _select_pdf_font_type(figure)}):
                figure.savefig(file, format=file_format, metadata=metadata, bbox_inches=bounds)
        return file.getvalue()

    @cached_property
    def _figure(self) -> Figure:
        figure = Figure(self.size, layout="constrained")
        self.draw(figure)
        for text in figure.findobj(Text):
            text.set_fontsize(max(float(text.get_fontsize()), MIN_FONT_SIZE))
        # Compute the layout once for all formats, and anchor legends so that no notice moves them.
        if figure.axes and (engine := figure.get_layout_engine()):
            engine.execute(figure)
        figure.set_layout_engine(None)  # with "none", each format would be drawn twice
        for legend in figure.legends:
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        return figure


def _select_pdf_font_type(figure: Figure) -> int:
    """Return 42 (TrueType), which journals require, or 3 if the non-TrueType CJK font is used."""
    characters = "".join(label.get_text() for label in figure.findobj(Text))
    return 3 if max(characters, default="") >= _FIRST_CJK_CHARACTER else 42


def _add_notice(figure: Figure, notice: str) -> Bbox:
    """Write `notice` below the figure's edge, and return the bounding box of both, in inches."""
    width, height = figure.get_size_inches()
    lines = wrap(notice, int(15 * width))
    for previous in [label for label in figure.texts if label.get_gid() == "notice"]:
        previous.remove()
    text = "\n".join(lines)
    figure.text(0.01, 0, text, va="top", size=MIN_FONT_SIZE, color=VERMILION, gid="notice")
    pixel_count = round((0.13 * len(lines) + 0.06) * figure.dpi)  # a fraction would shift the image
    return Bbox([[0, -pixel_count / figure.dpi], [width, height]])


def is_phone(figure: Figure) -> bool:
    return figure.get_figwidth() <= PHONE_WIDTH


def compute_grid_height(panel_count: int, column_count: int, panel_height: float) -> float:
    """Return a grid's height in inches, with room for a legend and a shared axis label."""
    return ceil(panel_count / column_count) * panel_height + 0.8


def create_grid(
    figure: Figure, panel_count: int, column_count: int, sharex: bool = False, sharey: bool = False
) -> list[Axes]:
    """Return `panel_count` axes in row-major order, in at most `column_count` columns."""
    if not panel_count:
        figure.text(0.5, 0.5, "This run has nothing to show here.", ha="center", va="center")
        return []
    shape = ceil(panel_count / column_count), min(column_count, panel_count)
    panels = list(figure.subplots(*shape, squeeze=False, sharex=sharex, sharey=sharey).flat)
    for unused in panels[panel_count:]:
        unused.remove()
    return panels[:panel_count]


def create_panels(
    figure: Figure, panel_count: int, sharex: bool = False, sharey: bool = False
) -> list[Axes]:
    """Return one row of axes, or one column if the figure is drawn for a phone."""
    return create_grid(figure, panel_count, 1 if is_phone(figure) else panel_count, sharex, sharey)


def add_legend(figure: Figure, max_column_count: int = 4) -> None:
    """Add one legend above all panels, without duplicate labels, in as many columns as fit."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    for column_count in range(min(max_column_count, len(entries)), 0, -1):
        legend = figure.legend(
            [*entries.values()], [*entries], loc="outside upper center", ncols=column_count
        )
        if column_count == 1 or legend.get_window_extent().width <= figure.bbox.width:
            return
        legend.remove()


def draw_intervals(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw a forest plot of `difference`, `low` and `high`, top down. A row of NaN stays blank."""
    for finding, group in rows.reset_index(drop=True).groupby("finding"):
        color, marker, fill = FINDING_STYLES[str(finding)]
        axes.hlines(group.index, group["low"], group["high"], color, lw=1.1)
        label = str(finding).capitalize()
        axes.plot(group["difference"], group.index, marker, c=color, mfc=fill, label=label)
    axes.axvline(0, color=GRAY, lw=0.6, zorder=1)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_formatter(lambda value, _: format_number(round(value, 10) + 0.0, "g"))
