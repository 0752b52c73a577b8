"""`yolort val`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from yolort.cli.common import DeviceOption, JsonOption, check_json_file, refuse_overwrite, report, table

WORST = 10
_SCORES = {"ap": "AP", "ap50": "AP50", "voc07": "VOC07", "voc12": "VOC12"}


def command(
    plan: Annotated[Path, typer.Argument(help="A plan, or a classifier's checkpoint.", show_default=False)],
    data: Annotated[Path, typer.Argument(help="A dataset's folder or file.", show_default=False)],
    split: Annotated[
        str | None,
        typer.Option(help="train, val, test, all, or held-out.", show_default="val, less any trained-on image"),
    ] = None,
    conf: Annotated[float, typer.Option(help="Keep detections above this score.")] = 0.005,
    iou: Annotated[float | None, typer.Option(help="The NMS threshold.", show_default="0.45")] = None,
    max_det: Annotated[int | None, typer.Option(help="The most detections an image.", show_default="1000")] = None,
    curves: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw precision-recall curves.")] = None,
    loss: Annotated[bool, typer.Option("--loss", help="List the images with the highest loss.")] = False,
    preset: Annotated[str, typer.Option(help="For --loss: default, yad2k, region, yolov3 or yolo.")] = "default",
    seed: Annotated[int, typer.Option(help="For --split held-out: the seed of the training run.")] = 0,
    device: DeviceOption = None,
    json_file: JsonOption = None,
) -> None:
    """Score a plan on labelled images: COCO's AP and Pascal VOC's mAP, overall and by class."""
    from yolort.evaluation.evaluate import evaluate

    check_json_file(json_file, plan, f"{plan}.json", data, curves)
    refuse_overwrite(curves, plan, data)
    result = evaluate(
        plan,
        data,
        split,
        conf=conf,
        iou=iou,
        max_det=max_det,
        loss=preset if loss else None,
        curves=curves,
        device=device,
        seed=seed,
    )
    report(json_file, result, describe(result))


def describe(result: dict[str, Any]) -> str:
    if "top1" in result:
        return "top-1 {top1:.3f}, top-5 {top5:.3f} on {images:,} images".format(**result)
    rows = [*result["classes"], result | {"name": f"all ({result['images']:,} images)"}]
    cells = [(row["name"], row["boxes"], *(f"{row[key]:.3f}" for key in _SCORES)) for row in rows]
    text = table([("class", "boxes", *_SCORES.values()), *cells])
    if "loss" in result:
        terms = "excess", "loss", "box", "objectness", "class"
        worst = result["loss_by_image"][:WORST]
        cells = [(*(f"{row[term]:.2f}" for term in terms), row["boxes"], row["image"]) for row in worst]
        text += f"\n\nMean loss {result['loss']:.2f}. Highest for their number of boxes, so check their labels:\n"
        text += table([(*terms, "boxes", "image"), *cells])
    return text
