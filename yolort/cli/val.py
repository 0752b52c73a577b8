"""`yolort val`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from yolort.cli.common import DeviceOption, JsonOption, NoRectOption, check_json_file, refuse_overwrite, report, table
from yolort.common.errors import YolortError

WORST = 10
_SCORES = {"ap": "AP", "ap50": "AP50", "voc07": "VOC07", "voc12": "VOC12"}
_SHAPES = {
    "mask_ap": "mask AP",
    "mask_ap50": "mask AP50",
    "keypoint_ap": "keypoint AP",
    "keypoint_ap50": "keypoint AP50",
}
_AT_THRESHOLDS = {
    "precision": "precision",
    "recall": "recall",
    "best_conf": "best_conf",
    "best_precision": "precision",
    "best_recall": "recall",
}


def command(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL...", help="Plans or models, or a classifier's checkpoint.", show_default=False),
    ],
    data: Annotated[Path, typer.Argument(help="A dataset's folder or file.", show_default=False)],
    split: Annotated[
        str | None,
        typer.Option(help="train, val, test, all, or held-out.", show_default="val, less any trained-on image"),
    ] = None,
    conf: Annotated[float, typer.Option(help="Keep detections above this score.")] = 0.005,
    iou: Annotated[float | None, typer.Option(help="The NMS threshold.", show_default="0.45")] = None,
    max_det: Annotated[int | None, typer.Option(help="The most detections an image.", show_default="1000")] = None,
    tile: Annotated[bool, typer.Option("--tile", help="Detect on tiles too, for small objects.")] = False,
    no_rect: NoRectOption = False,
    bits: Annotated[int | None, typer.Option(help="The depth of 16-bit images that state none, such as 12.")] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the confusion matrix, F1, PR curves and the worst images.")
    ] = None,
    results: Annotated[Path | None, typer.Option(metavar="FILE", help="Write COCO's results JSON.")] = None,
    curves: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw precision-recall curves.")] = None,
    loss: Annotated[bool, typer.Option("--loss", help="List the images with the highest loss.")] = False,
    preset: Annotated[
        str, typer.Option(help="For --loss: default, aligned, yad2k, region, yolov3 or yolo.")
    ] = "default",
    seed: Annotated[int, typer.Option(help="For --split held-out: the seed of the training run.")] = 0,
    device: DeviceOption = None,
    json_file: JsonOption = None,
) -> None:
    """Score a model on labelled images: AP, precision, recall and the best threshold. Several are compared."""
    from yolort.evaluation.comparison import compare_models
    from yolort.evaluation.evaluate import evaluate
    from yolort.evaluation.plots import plot_paths

    inputs: list[str | Path | None] = [*models, *(f"{model}.json" for model in models), data]
    check_json_file(json_file, *inputs, curves, results, plots, *(plot_paths(plots) if plots else ()))
    for output in curves, results, plots:
        refuse_overwrite(output, *inputs)
    options: dict[str, Any] = {"conf": conf, "iou": iou, "max_det": max_det, "tile": tile, "rect": not no_rect}
    options |= {"bits": bits, "seed": seed, "device": device}
    if len(models) == 1:
        files: dict[str, Any] = {"curves": curves, "plots": plots, "results": results}
        result = evaluate(models[0], data, split, loss=preset if loss else None, **files, **options)
        report(json_file, result, describe(result))
    elif loss or curves or plots or results:
        raise YolortError("--loss, --curves, --plots and --results are for one model. Give only that model.")
    else:
        compared = compare_models(models, data, split, **options)
        report(json_file, {"models": compared}, side_by_side(compared))


def side_by_side(reports: list[dict[str, Any]]) -> str:
    columns = {"ap": "AP", "ap50": "AP50"} | {
        key: name for key, name in _SHAPES.items() if any(key in one for one in reports)
    }
    columns |= {"precision": "precision", "recall": "recall"}
    rows = [
        (
            one["model"],
            one["images"],
            *(_figure(one.get(key)) for key in columns),
            f"{one['latency_ms']:.1f}",
            one["runs_on"],
        )
        for one in reports
    ]
    text = table([("model", "images", *columns.values(), "ms", "runs on"), *rows])
    return f"{text}\n\nms is the median time from a decoded image to its results, at each model's own thresholds."


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def describe(result: dict[str, Any]) -> str:
    if "top1" in result:
        return "top-1 {top1:.3f}, top-5 {top5:.3f} on {images:,} images".format(**result)
    rows: list[dict[str, Any]] = [*result["classes"], result | {"name": f"all ({result['images']:,} images)"}]
    columns = _SCORES | _AT_THRESHOLDS
    cells = [(row["name"], row["boxes"], *(_figure(row[key]) for key in columns)) for row in rows]
    text = table([("class", "boxes", *columns.values()), *cells])
    if shapes := [f"{name} {result[key]:.3f}" for key, name in _SHAPES.items() if key in result]:
        text += f"\n\nThose are of the boxes. Of all classes together: {', '.join(shapes)}."
    text += (
        f"\n\nPrecision and recall are at conf {result['default_conf']:g}, and then at best_conf, where F1 is highest."
    )
    if "loss" in result:
        terms = "excess", "loss", "box", "objectness", "class"
        worst = result["loss_by_image"][:WORST]
        cells = [(*(f"{row[term]:.2f}" for term in terms), row["boxes"], row["image"]) for row in worst]
        text += f"\n\nMean loss {result['loss']:.2f}. Highest for their number of boxes, so check their labels:\n"
        text += table([(*terms, "boxes", "image"), *cells])
    return text
