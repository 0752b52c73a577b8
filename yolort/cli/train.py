"""`yolort train`."""

import json
import shlex
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from yolort.cli.common import DeviceOption, FamilyOption, InputOption, JsonOption, check_json_file, report
from yolort.common.errors import YolortError

_DETECTOR = "{best}: AP {ap:.3f}, AP50 {ap50:.3f} on the validation images."
_AFTER_DETECTOR = "Next: yolort build engine.plan --model {best}"
_CLASSIFIER = "{best}: top-1 {top1:.3f}, top-5 {top5:.3f} on the validation images."
_AFTER_CLASSIFIER = """Next, at high resolution: yolort train DATA --model {best} --size 448 --epochs 10
Or as a detector's backbone: yolort train BOXES --model DETECTOR --weights {best}"""
_AFTER_NOTHING = "The model learned next to nothing, and is not worth building."


def command(
    data: Annotated[
        Path, typer.Argument(help="A dataset's folder or file; for a classifier, class folders.", show_default=False)
    ],
    model: Annotated[
        str | None,
        typer.Option(
            help="An ONNX file, a built-in name, a .cfg, a checkpoint or yolov3-BACKBONE.", show_default="pretrained"
        ),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(help="Darknet weights, a backbone file or a checkpoint to start from.")
    ] = None,
    family: FamilyOption = None,
    input: InputOption = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder.", show_default="a new one in runs/")] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data.", show_default="by its size")] = None,
    minutes: Annotated[float | None, typer.Option(help="Fit the whole run into this time instead.")] = None,
    size: Annotated[str | None, typer.Option(help="416, or width x height.", show_default="by the data")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out, or the latest.")] = False,
    batch: Annotated[int | None, typer.Option(help="Images a step, in each process.")] = None,
    lr: Annotated[float | None, typer.Option(help="The peak learning rate.")] = None,
    loss: Annotated[str | None, typer.Option(help="default, aligned, yad2k, region, yolov3 or yolo.")] = None,
    freeze: Annotated[float | None, typer.Option(help="Freeze the backbone for this share of the run.")] = None,
    precision: Annotated[str | None, typer.Option(help="fp32, fp16 or bf16.", show_default="the fastest")] = None,
    seed: Annotated[int | None, typer.Option(help="For the weights, the order and the held-out images.")] = None,
    bits: Annotated[int | None, typer.Option(help="The depth of 16-bit images that state none, such as 12.")] = None,
    tree: Annotated[Path | None, typer.Option(help="A class hierarchy: an outline, or Darknet's .tree.")] = None,
    tree_map: Annotated[
        Path | None, typer.Option(help="Each of the dataset's classes in the tree.", show_default="by name")
    ] = None,
    class_images: Annotated[
        Path | None, typer.Option(help="With --tree: a folder for each class, of images with no boxes.")
    ] = None,
    class_ratio: Annotated[
        float | None, typer.Option(help="Images with no boxes for each one with boxes.", show_default="1")
    ] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other setting, such as mixup=0.5.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=0, help="Threads that prepare batches.")] = None,
    threads: Annotated[
        int | None, typer.Option(help="The most threads to compute on.", show_default="the cores that are free")
    ] = None,
    device: DeviceOption = None,
    json_file: JsonOption = None,
) -> None:
    """Train a detector on labelled images, or a classifier (--model darknet19) to start one from."""
    started = time.monotonic()  # importing torch counts towards --minutes
    from yolort.training.allocator import keep_freed_memory
    from yolort.training.train import Request, run_training

    check_json_file(json_file, data, model, weights, tree, tree_map)
    named = {"epochs": epochs, "minutes": minutes, "batch": batch, "lr": lr, "loss": loss, "freeze": freeze}
    named |= {"precision": precision, "seed": seed, "class_ratio": class_ratio, "bits": bits}
    settings = dict(map(_setting, changes or [])) | {name: value for name, value in named.items() if value is not None}
    request = Request(
        data,
        model,
        weights,
        out,
        size,
        resume,
        device,
        workers,
        settings,
        tree,
        tree_map,
        class_images,
        threads,
        family=family,
        input=input,
    )
    keep_freed_memory()
    run = run_training(request, started)
    if run.scores:
        scores, after = (_DETECTOR, _AFTER_DETECTOR) if "ap" in run.scores else (_CLASSIFIER, _AFTER_CLASSIFIER)
        text = f"{scores}\n{after if run.learned else _AFTER_NOTHING}"
        result = {"folder": str(run.folder), "best": str(run.best), **run.scores, "learned": run.learned}
        report(json_file, result, text.format(best=shlex.quote(str(run.best)), **run.scores))


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise YolortError(f"--set {text}: has no value. Write NAME=VALUE, as in mixup=0.5.")
    try:
        return name.strip().replace("-", "_"), json.loads(value.lower())
    except ValueError:
        return name.strip().replace("-", "_"), value.strip()
