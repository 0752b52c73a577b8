"""`yolort demo`."""

from pathlib import Path
from typing import Annotated

import typer

from yolort.cli.common import DeviceOption, JsonOption, check_json_file, report, table
from yolort.cli.val import describe
from yolort.common.files import write_text


def command(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A new or empty folder.", show_default="demo")
    ] = None,
    device: DeviceOption = None,
    json_file: JsonOption = None,
) -> None:
    """Generate a small dataset, then train, build, score and run a detector. Needs no network, GPU or files."""
    from yolort.demo.run import demo

    check_json_file(json_file)
    result = demo(folder, device)
    root, speed = Path(result["folder"]), result["speed"]
    rows = [(stage, f"{milliseconds:.3f}") for stage, milliseconds in speed["stages_ms"].items()]
    rows += [(f"frame to boxes, {share}", f"{speed['latency_ms'][share]:.3f}") for share in ("p50", "p99")]
    title = "{}x{} frame, {} in {}".format(*speed["frame"], result["backend"], result["precision"])
    write_text(root / "latency.txt", (latency := table([(title, "ms"), *rows])) + "\n")
    closing = (
        f"Look at {root / 'detections.jpg'} and {root / 'detections.mp4'}.\nNext, on your own data: yolort train DATA"
    )
    scores = describe(result | {"precision": result["box_precision"]})
    report(json_file, result, f"{scores}\n\n{latency}\n\n{closing}")
