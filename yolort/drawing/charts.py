"""Line charts, drawn without a display."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, atomic

FORMATS = (".png", ".svg", ".pdf", ".jpg")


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
    with atomic(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(scratch, dpi=110)
