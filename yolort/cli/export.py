"""`yolort export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from yolort.cli.common import (
    JsonOption,
    ModelOption,
    NamesOption,
    ResizeOption,
    SizeOption,
    WeightsOption,
    check_json_file,
    refuse_overwrite,
    report,
)
from yolort.common.console import printable
from yolort.common.errors import YolortError


def command(
    output: Annotated[
        Path, typer.Argument(help="A .onnx file, a Darknet .cfg, or with --triton a folder.", show_default=False)
    ],
    model: ModelOption = None,
    weights: WeightsOption = None,
    names: NamesOption = None,
    size: SizeOption = None,
    resize: ResizeOption = None,
    nms: Annotated[bool, typer.Option("--nms", help="For ONNX: end with NMS.")] = False,
    conf: Annotated[float, typer.Option(help="With --nms: the score to pass.")] = 0.25,
    iou: Annotated[float, typer.Option(help="With --nms: the overlap that suppresses.")] = 0.45,
    max_det: Annotated[int, typer.Option(help="With --nms: the most detections an image.")] = 300,
    triton: Annotated[
        Path | None, typer.Option(metavar="PLAN", help="Write a Triton model folder for this plan.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    json_file: JsonOption = None,
) -> None:
    """Write a model as ONNX or Darknet files, or a TensorRT plan as a Triton model folder."""
    from yolort.core.settings import Settings
    from yolort.export.darknet_files import darknet_paths, export_darknet
    from yolort.export.onnx_file import export_onnx
    from yolort.export.triton import export_triton, triton_paths
    from yolort.models.importing import named_or_newest, prepare

    kind = "triton" if triton else output.suffix.lower()
    if kind not in ("triton", ".onnx", ".cfg"):
        raise YolortError(f"{output}: its ending names no format. Use .onnx or .cfg, or pass --triton PLAN.")
    if nms and kind != ".onnx":
        raise YolortError(f"{output}: --nms is for ONNX only. Leave it out.")
    paths = triton_paths(output) if triton else darknet_paths(output) if kind == ".cfg" else [output]
    for path in paths:
        refuse_overwrite(path, model, weights, names, triton)
        if path.exists() and not force:
            raise YolortError(f"{path}: exists. Choose another name, or pass --force.")
    check_json_file(json_file, model, weights, names, triton, *paths)
    if triton:
        written = export_triton(triton, output)
    else:
        mode: Any = resize
        ready = prepare(named_or_newest(model, weights), weights, names, size, mode, classifier=kind == ".cfg")
        settings = Settings(conf, iou, max_det) if nms else None
        written = export_darknet(ready, output) if kind == ".cfg" else export_onnx(ready, output, settings)
    report(
        json_file, {"files": list(map(str, written))}, "\n".join(f"Wrote {printable(str(path))}" for path in written)
    )
