"""A run's metrics, as a table and as curves."""

import csv
import importlib.util
import io
from pathlib import Path
from typing import Any

from yolort.common.errors import YolortError
from yolort.common.files import read_text, write_text
from yolort.common.runs import CURVES, METRICS
from yolort.drawing.charts import Chart, save_charts

_POSITION = "epoch", "step", "seconds", "lr"


class Metrics:
    """One row an epoch, in metrics.csv and, where it is installed, in TensorBoard."""

    def __init__(self, folder: Path, losses: tuple[str, ...], scores: tuple[str, ...], step: int) -> None:
        """Rows after `step` are from work that a kill undid, and are forgotten."""
        self._folder, self._losses, self._scores = folder, losses, scores
        self._rows: list[dict[str, Any]] = []
        if (folder / METRICS).exists():
            try:
                rows = csv.DictReader(io.StringIO(read_text(folder / METRICS)))
                self._rows = [row for row in rows if int(row["step"]) <= step]
            except (KeyError, TypeError, ValueError) as error:
                raise YolortError(f"{folder / METRICS}: is not as the run left it. Move it away and resume.") from error
        self._board = None
        if importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def add(self, row: dict[str, float]) -> None:
        self._rows.append({name: value if isinstance(value, int) else f"{value:.5g}" for name, value in row.items()})
        text = io.StringIO()
        writer = csv.DictWriter(text, (*_POSITION, *self._losses, *self._scores), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._rows)
        write_text(self._folder / METRICS, text.getvalue())
        if self._board:
            for name in row.keys() - {"epoch", "step", "seconds"}:
                self._board.add_scalar(name, row[name], row["step"])

    def draw(self) -> None:
        def line(name: str) -> tuple[str, list[float], list[float]]:
            rows = [row for row in self._rows if row.get(name)]
            return name, [float(row["epoch"]) for row in rows], [float(row[name]) for row in rows]

        training = Chart("epoch", "training loss", [line(name) for name in self._losses])
        save_charts(self._folder / CURVES, training, Chart("epoch", "validation", [*map(line, self._scores)]))

    def close(self) -> None:
        if self._board:
            self._board.close()
