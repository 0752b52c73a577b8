"""`yolort build`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from yolort.cli.common import (
    DeviceOption,
    FamilyOption,
    InputOption,
    JsonOption,
    NamesOption,
    ResizeOption,
    SizeOption,
    WeightsOption,
    check_json_file,
    report,
)


def command(
    plan: Annotated[Path, typer.Argument(help="The plan to write, such as engine.plan.", show_default=False)],
    model: Annotated[
        str | None,
        typer.Option(help="An ONNX file, a built-in name, a .cfg or a checkpoint.", show_default="the newest run"),
    ] = None,
    weights: WeightsOption = None,
    names: NamesOption = None,
    backend: Annotated[str, typer.Option(help="auto, cpu, openvino, cuda, tensorrt or tensorrt-rtx.")] = "auto",
    precision: Annotated[
        str | None,
        typer.Option(help="fp32, fp16, bf16, int16 or int8.", show_default="the fastest but int8 that verifies"),
    ] = None,
    size: SizeOption = None,
    batch: Annotated[int, typer.Option(help="The most frames that run together.")] = 1,
    resize: ResizeOption = None,
    family: FamilyOption = None,
    input: InputOption = None,
    max_det: Annotated[int, typer.Option(help="The ceiling on detections a frame, on a GPU.")] = 1000,
    calibration: Annotated[Path | None, typer.Option(help="For int8: a dataset or a folder of images.")] = None,
    budget: Annotated[float, typer.Option(help="For int8: the points of AP, and of AP50, that may be lost.")] = 1.0,
    verify_on: Annotated[Path | None, typer.Option(help="Images to verify on, besides the built-in ones.")] = None,
    bits: Annotated[int | None, typer.Option(help="The depth of 16-bit images that state none, such as 12.")] = None,
    device: DeviceOption = None,
    json_file: JsonOption = None,
) -> None:
    """Compile a model to a plan, and check it against the model."""
    from yolort.compiler.build import build

    check_json_file(json_file, plan, f"{plan}.json", model, weights, names)
    options: dict[str, Any] = {"size": size, "batch": batch, "resize": resize, "max_det": max_det, "device": device}
    options |= {"calibration": calibration, "budget": budget, "verify_on": verify_on, "family": family, "input": input}
    record = build(plan, model, weights, names=names, backend=backend, precision=precision, bits=bits, **options)
    description = record["description"]
    report(json_file, record, f"Wrote {plan}: {description['backend']}, {description['precision']}")
