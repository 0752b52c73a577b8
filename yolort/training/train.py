"""From a dataset to a run's folder."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from yolort.common import runs
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, locked, write_json
from yolort.common.runs import BEST, remember_run
from yolort.core.spec import Size, parse_size
from yolort.data.duplicates import fingerprint
from yolort.models.checkpoint import read_checkpoint
from yolort.models.darknet.network import Darknet
from yolort.models.load import is_classifier, training_fingerprints
from yolort.models.model import Model
from yolort.training.classification import Classification
from yolort.training.detection import Detection
from yolort.training.learner import Learner
from yolort.training.loader import default_workers
from yolort.training.loop import Loop
from yolort.training.net_keys import limited_by_cfg
from yolort.training.recipe import ClassifierRecipe, DetectionRecipe
from yolort.training.schedule import Clock, Position
from yolort.training.start import start
from yolort.training.task import Task
from yolort.training.threads import core_share, limited_threads
from yolort.training.training_data import TrainingData, gather, on_tree
from yolort.training.world import World, joined

_ABOUT_NMS = {
    False: "The model stays end to end, since an NMS scores no clearly better.",
    True: "The model was end to end, but an NMS scores clearly better, so its plans have one.",
}


@dataclass(frozen=True)
class Trained:
    """A finished run. `scores` are those of `best` on the validation images; under torchrun, in the first process."""

    folder: Path
    best: Path
    scores: dict[str, float]
    learned: bool = True  # false where the scores are no better than guessing

    def __fspath__(self) -> str:
        """So that it can be handed to `build` and `load_model`."""
        return str(self.best)

    __str__ = __fspath__


@dataclass(frozen=True)
class Request:
    """What the user asked for. `settings` holds only what they set."""

    data: StrPath
    model: StrPath | None = None
    weights: StrPath | None = None
    out: StrPath | None = None
    size: Size | None = None
    resume: bool = False
    device: str | None = None
    workers: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    tree: StrPath | None = None
    tree_map: StrPath | None = None
    class_images: StrPath | None = None
    threads: int | None = None
    remember: bool = True  # whether a bare `yolort build` may take this run
    family: str | None = None
    input: str | None = None


def train(
    data: StrPath,
    model: StrPath | None = None,
    weights: StrPath | None = None,
    *,
    out: StrPath | None = None,
    size: Size | None = None,
    resume: bool = False,
    device: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    tree: StrPath | None = None,
    tree_map: StrPath | None = None,
    class_images: StrPath | None = None,
    family: str | None = None,
    input: str | None = None,
    **settings: Any,
) -> Trained:
    """Train a detector, or a classifier where `model` is one, as `yolort train` does.

    Args:
        data: a dataset's folder or file. For a classifier, a folder with a folder for each class.
        model: an ONNX detector, a built-in name, a .cfg, a checkpoint or a name like "yolov3-resnet18". By default a
            pretrained one.
        weights: Darknet weights, a backbone file or a checkpoint to start from.
        out: the run's folder. By default a new one under runs/.
        resume: continue the run in `out`, or the latest under runs/, with its own settings.
        workers: threads that prepare batches.
        threads: the most threads to compute on. By default the usable cores; fewer while other programs are busy.
        tree: a class hierarchy, as an indented outline or in Darknet's form.
        tree_map: for each class of `data`, a line with its number or name in the tree. By default names are matched.
        class_images: a folder with a folder for each class, whose images train the tree's classes without boxes.
        family: for an ONNX file, as `build` takes it. Likewise `input`.
        settings: `epochs` or `minutes`, `bits`, and anything else that `Recipe.from_settings` takes.
    """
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
    return run_training(request, time.monotonic())


def run_training(request: Request, started: float) -> Trained:
    """`started` is when a time budget began, on the monotonic clock."""
    with joined(request.device) as world, _rank_zero_logging(world), contextlib.ExitStack() as stack:
        threads = stack.enter_context(limited_threads(request.threads))
        if request.resume and not ((folder := runs.folder_to_resume(request.out)) / runs.LAST).is_file():
            request = _started_again(request, folder)
        if request.resume:
            model, tensors, record = _saved_run(folder, request, world)
            recipe, position = _recipe(not model.spec.heads, record["settings"]), Position(**record["position"])
            training_data = _training_data(request, recipe)
            if record["data"] != training_data.digest():
                raise YolortError(
                    f"{request.data}: its training images, labels or class tree are not those of the run in {folder}."
                    f" Give the same ones, or start a new run from its weights: --model {folder / runs.LAST}"
                )
        else:
            if request.out is not None and world.is_main:
                runs.refuse_used(request.out)
            classifies = bool(request.model or request.weights) and is_classifier(request.model, request.weights)
            recipe, position = _recipe(classifies, request.settings), Position()
            training_data = _training_data(request, recipe)
            world.seed(recipe.seed)
            model, recipe, name = start(
                request.model,
                request.weights,
                request.size,
                training_data,
                recipe,
                world.device,
                request.settings,
                family=request.family,
                input=request.input,
            )
            if isinstance(model.network, Darknet):
                amounts = limited_by_cfg(recipe.augmentation, model.network.sections[0], request.settings, name)
                recipe = replace(recipe, augmentation=amounts)
            record = {
                "model": name,
                "settings": recipe.settings(),
                "data": training_data.digest(),
                "processes": world.size,
            }
        task, learner = _task(model, training_data, recipe), Learner(model, recipe, world)
        task.images[0]  # an unknown depth is refused before the run has a folder
        if request.resume:
            learner.restore(tensors)
            log.info(f"Resuming at step {position.step:,}, {position.progress:.0%} of the way.")
        else:
            folder = Path(world.decide(lambda: str(runs.new_folder(request.out, training_data.path))))
        loop = Loop(task, learner, folder, position, Clock(started, position.seconds), record)
        workers = (
            default_workers(world.device, core_share(request.threads)) if request.workers is None else request.workers
        )
        if world.device.type == "cpu":
            threads.follow(learner.model, learner.average)
        if not world.is_main:
            loop.run(workers)
            return Trained(folder, folder / BEST, {})
        in_use = f"{folder}: another process is training here. Wait for it, or choose another --out."
        stack.enter_context(locked(folder / ".lock", in_use))
        if not request.resume:
            runs.refuse_used(folder)
        if request.remember and model.spec.heads:
            _remember(folder)
        _describe(folder, record["model"], learner)
        options = (runs.first_options(folder) or {}) if request.resume else _options(request)
        _write_dataset_report(folder, training_data, task, options)
        # A model that starts from a checkpoint has also seen that checkpoint's images.
        earlier = record.get("trained_on") if request.resume else training_fingerprints(request.model, request.weights)
        own = {fingerprint(sample.image) for sample in training_data.train.samples}
        record["trained_on"] = sorted(own.union(earlier or []))
        try:
            loop.run(workers)
        except torch.OutOfMemoryError as error:
            raise YolortError(
                f"{folder}: a batch of {recipe.batch} does not fit in the GPU's memory. Lower --batch."
            ) from error
        _write_dataset_report(folder, training_data, task, options)
        assert position.best
        if (model.architecture or {}).get("end_to_end"):
            log.info(_ABOUT_NMS[read_checkpoint(folder / BEST)[0].spec.postprocessing.nms])
        if not (learned := task.has_learned(position.best)):
            log.warning(
                f"{folder}: the model learned next to nothing in {position.step:,} steps."
                " Train for longer or from pretrained weights, and check the labels in batch.jpg."
            )
        return Trained(folder, folder / BEST, position.best, learned)


def _options(request: Request) -> dict[str, Any]:
    """What a run needs to start again, if it is killed before its first checkpoint."""
    paths = {
        name: os.fspath(path) for name in ("model", "weights", "family", "input") if (path := getattr(request, name))
    }
    return paths | {"size": request.size and parse_size(request.size), "settings": dict(request.settings)}


def _started_again(request: Request, folder: Path) -> Request:
    log.info(f"{folder}: has no checkpoint yet, so the run starts again.")
    first = runs.first_options(folder) or {}
    names = "model", "weights", "size", "family", "input"
    options: dict[str, Any] = {name: getattr(request, name) or first.get(name) for name in names}
    return replace(
        request, resume=False, out=folder, settings=first.get("settings", {}) | dict(request.settings), **options
    )


@contextlib.contextmanager
def _rank_zero_logging(world: World) -> Iterator[None]:
    level = log.level
    log.setLevel(level if world.is_main else logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _recipe(classifies: bool, settings: Mapping[str, Any]) -> ClassifierRecipe | DetectionRecipe:
    return (ClassifierRecipe if classifies else DetectionRecipe).from_settings(settings)


def _task(model: Model, training_data: TrainingData, recipe: ClassifierRecipe | DetectionRecipe) -> Task:
    if isinstance(recipe, ClassifierRecipe):
        return Classification(model, training_data, recipe)
    return Detection(model, training_data, recipe)


def _training_data(request: Request, recipe: ClassifierRecipe | DetectionRecipe) -> TrainingData:
    detects = isinstance(recipe, DetectionRecipe)
    if request.tree is None and (request.class_images or request.tree_map):
        raise YolortError(f"{request.class_images or request.tree_map}: needs a class tree. Give one with --tree.")
    if request.class_images is None and "class_ratio" in request.settings:
        raise YolortError("class_ratio is set, but no images have only a class. Give them with --class-images.")
    if request.tree and not detects:
        raise YolortError(f"{request.tree}: a class tree is for a detector, and this is a classifier. Leave it out.")
    training_data = gather(request.data, detects, recipe.seed)
    return (
        on_tree(training_data, request.tree, request.tree_map, request.class_images) if request.tree else training_data
    )


def _saved_run(folder: Path, request: Request, world: World) -> tuple[Model, dict[str, torch.Tensor], dict[str, Any]]:
    model, tensors, record = read_checkpoint(folder / runs.LAST)
    if not isinstance(record, dict) or not {"model", "settings", "position", "data", "processes"} <= record.keys():
        raise YolortError(f"{folder / runs.LAST}: holds weights but no run. Start a new run from it with --model.")
    asked = _recipe(not model.spec.heads, request.settings).settings()
    # A run that stopped to ask for the depth of its images is resumed with it.
    record["settings"]["bits"] = record["settings"].get("bits") or asked["bits"]
    asked = {name: asked[name] for name in asked.keys() & request.settings.keys()} | {"processes": world.size}
    asked |= {"size": parse_size(request.size)} if request.size else {}
    asked |= {"model": Path(source).name} if (source := request.model or request.weights) else {}
    saved = record["settings"] | {"processes": record["processes"], "size": model.spec.size}
    saved["model"] = Path(record["model"]).name
    for name, value in asked.items():
        if value is not None and value != saved.get(name):
            raise YolortError(
                f"{folder}: this run has {name} = {saved.get(name)}, not {value}. Resume it as it was,"
                f" or start a new run from its weights: --model {folder / runs.LAST}"
            )
    return model, tensors, record


def _remember(folder: Path) -> None:
    try:
        remember_run(folder)
    except YolortError as error:
        log.warning(f"A bare `yolort build` will not find this run: {error}")


def _describe(folder: Path, name: str, learner: Learner) -> None:
    recipe, (width, height) = learner.recipe, learner.model.spec.size
    length = f"{recipe.epochs:,} epochs" if recipe.epochs else f"{recipe.minutes:g} minutes"
    log.info(f"Training {name} at {width}x{height} on {learner.world.device} in {learner.precision}, for {length}.")
    log.info(f"The run's folder is {folder}")


def _write_dataset_report(folder: Path, training_data: TrainingData, task: Task, options: dict[str, Any]) -> None:
    parts = ("train", training_data.train, task.images.notes), ("val", training_data.val, task.damaged)
    report: dict[str, Any] = {name: replace(split, notes=split.notes + later).to_json() for name, split, later in parts}
    report |= {"class_only": training_data.class_only.to_json()} if training_data.class_only else {}
    report["unused"] = [note._asdict() for note in training_data.orphans]
    write_json(folder / runs.REPORT, report | {"options": options})
