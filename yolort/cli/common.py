"""Options and output that several commands share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from yolort.common.console import printable
from yolort.common.errors import YolortError
from yolort.common.files import write_json
from yolort.common.replacing import check_replaceable

# Every report begins with this entry, by which a later command knows that it may replace the file.
_REPORT_MARK = {"written_by": "yolort"}
_REPORT_SIGNATURE = rb'\{(\n )?"written_by": "yolort"'

PlanArgument = Annotated[Path, typer.Argument(help="A plan made by `yolort build`.", show_default=False)]
PlanOrModelArgument = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A plan, or a model's name or file, which is built on first use.", show_default=False
    ),
]
JsonOption = Annotated[
    str | None, typer.Option("--json", metavar="FILE", help="Write the report as JSON; - is standard output.")
]
DeviceOption = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.", show_default="the best at hand")]
ModelOption = Annotated[
    str | None,
    typer.Option(help="An ONNX file, a built-in name, a .cfg or a checkpoint.", show_default="the newest run"),
]
WeightsOption = Annotated[Path | None, typer.Option(help="Darknet weights.", show_default="the model's own")]
NamesOption = Annotated[Path | None, typer.Option(help="Class names, one a line.", show_default="the model's own")]
SizeOption = Annotated[str | None, typer.Option(help="416, or width x height.", show_default="the model's own")]
NoRectOption = Annotated[
    bool, typer.Option("--no-rect", help="Pad each frame to the plan's whole size, not only to its stride.")
]
ResizeOption = Annotated[str | None, typer.Option(help="letterbox or stretch.", show_default="as it was trained")]
FamilyOption = Annotated[
    str | None,
    typer.Option(
        help="For an ONNX file, whose preprocessing to use: ultralytics, yolov5, yolov6, yolov7, yolov9, yolox, "
        "yolox-legacy or darknet.",
        show_default="told from the file",
    ),
]
InputOption = Annotated[
    str | None,
    typer.Option(
        help="For an ONNX file, its input's colour order and range, and any mean and deviation: bgr,0-255 or "
        "rgb,0-1,mean=0.485:0.456:0.406,std=0.229:0.224:0.225.",
        show_default="the family's",
    ),
]


def refuse_overwrite(output: str | Path | None, *others: str | Path | None) -> None:
    """Stop before a command writes over one of its own inputs, or over another of its outputs."""
    if output is None:
        return
    path = Path(output)
    for other in (Path(other) for other in others if other is not None):
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise YolortError(
                f"{output}: is an input of this command, or another of its outputs, and would be overwritten. "
                "Choose another name."
            )


def check_json_file(json_file: str | None, *others: str | Path | None) -> None:
    """`--json` replaces an earlier report, and nothing else: it is easily taken for "the dataset's JSON"."""
    if json_file is None or json_file == "-":
        return
    refuse_overwrite(json_file, *others)
    check_replaceable(json_file, _REPORT_SIGNATURE, "a report", "Give --json a file of its own to write.")


def report(json_file: str | None, value: Mapping[str, Any], text: str) -> None:
    """Print `text`, and write `value` where `--json` says. With `--json -`, only the JSON is printed."""
    marked = {**_REPORT_MARK, **value}
    if json_file == "-":
        print(json.dumps(marked, allow_nan=False))
        return
    if json_file:
        write_json(json_file, marked)
    print(printable(text, keep_newlines=True))


def table(rows: Iterable[Sequence[object]]) -> str:
    """Rows as plain aligned columns. Escape codes and line breaks in a cell stay text."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
