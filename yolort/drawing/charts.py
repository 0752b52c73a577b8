"""Charts, drawn without a display."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, atomic

FORMATS = (".png", ".svg", ".pdf", ".jpg")
_LONGEST_NAME = 24


@dataclass(frozen=True)
class Chart:
    """`lines` are (label, x, y). Labels are shown as they are, never as TeX. An empty label has no legend entry."""

    x_label: str
    y_label: str
    lines: Sequence[tuple[str, Any, Any]]
    unit_square: bool = False


def check_chart_path(path: StrPath | None) -> None:
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise YolortError(f"{path}: a chart cannot be saved under this name. End it in {', '.join(FORMATS)}.")


def save_charts(path: StrPath, *charts: Chart) -> None:
    """Draw the charts side by side."""
    from matplotlib.figure import Figure

    check_chart_path(path)
    figure = Figure((5.5 * len(charts), 4.2), layout="constrained")
    for axes, chart in zip(figure.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
        labelled = []
        for label, x, y in chart.lines:
            style: dict[str, Any] = {} if label else {"color": "0.8", "linewidth": 0.6, "zorder": 1}
            (line,) = axes.plot(x, y, marker="." if len(x) < 40 else "", **style)
            labelled += [(line, label)] if label else []
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        if chart.unit_square:
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        if labelled:
            for text in axes.legend(*zip(*labelled, strict=True), fontsize="small").get_texts():
                text.set_parse_math(False)
    _save(figure, path)


def save_chart_grid(path: StrPath, chart: Chart) -> None:
    """Draw each line of a unit-square chart in a small panel under its label, with the first line behind it in grey."""
    from matplotlib.figure import Figure

    check_chart_path(path)
    columns = math.ceil(math.sqrt(len(chart.lines)))
    rows = math.ceil(len(chart.lines) / columns)
    figure = Figure((1.6 * columns + 0.6, 1.5 * rows + 0.6), layout="constrained")
    axes = figure.subplots()  # the panels share one pair of axes, since a hundred would take seconds to lay out
    across, down = 1.15, 1.3  # from one panel to the next
    _, first_x, first_y = chart.lines[0]
    for index, (label, x, y) in enumerate(chart.lines):
        left, bottom = index % columns * across, -(index // columns) * down
        axes.fill(left + np.array([0, 1, 1, 0]), bottom + np.array([0, 0, 1, 1]), color="0.95")
        axes.plot(left + first_x, bottom + first_y, color="0.7", linewidth=0.8)
        axes.plot(left + x, bottom + y, color="C0")
        axes.text(left, bottom + 1.05, _shortened(label), fontsize=8, parse_math=False)
    axes.set_xticks([n * across + end for n in range(columns) for end in (0, 1)], ["0", "1"] * columns, fontsize=7)
    axes.set_yticks([end - n * down for n in range(rows) for end in (0, 1)], ["0", "1"] * rows, fontsize=7)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, frame_on=False)
    axes.set(xlim=(-0.05, columns * across), ylim=((1 - rows) * down - 0.05, down))
    _save(figure, path)


def save_matrix(path: StrPath, counts: np.ndarray, names: Sequence[str], row_label: str, column_label: str) -> None:
    """Draw a square table of counts. A cell is shaded by its share of its row."""
    from matplotlib.figure import Figure

    side, text_size = max(5.0, 2 + 0.18 * len(names)), 10 if len(names) <= 12 else 6
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(np.where(counts > 0, shares, np.nan), cmap="Blues", vmin=-0.15, vmax=1, interpolation="nearest")
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        count = str(counts[row, column])
        axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=text_size, in_layout=False)
    ticks, labels = range(len(names)), [_shortened(name) for name in names]
    axes.set_xticks(ticks, labels, rotation=90, fontsize=text_size + 1, parse_math=False)
    axes.set_yticks(ticks, labels, fontsize=text_size + 1, parse_math=False)
    borders = np.arange(1, len(names)) - 0.5
    for lines in axes.hlines, axes.vlines:
        lines(borders, -0.5, len(names) - 0.5, color="0.9", linewidth=0.5)
    axes.set(xlabel=column_label, ylabel=row_label)
    _save(figure, path)


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_NAME else f"{label[: _LONGEST_NAME - 9]}…{label[-8:]}"


def _save(figure: Any, path: StrPath) -> None:
    with atomic(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(scratch, dpi=110)
