"""From what a user names to a `Model`: for inference, and as the start of training."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from yolort.common import limits
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, read_text
from yolort.common.runs import BEST, TRAINED_ON
from yolort.core.preprocessing import Resize
from yolort.core.spec import Size, Spec, parse_size
from yolort.core.tree import Tree
from yolort.models.checkpoint import is_checkpoint, read_checkpoint
from yolort.models.darknet import builtin, heads
from yolort.models.darknet.cfg import Section, read_cfg, render_cfg
from yolort.models.darknet.keys import check_keys
from yolort.models.darknet.network import Darknet, input_size
from yolort.models.darknet.weights import WeightsFile
from yolort.models.model import Model
from yolort.models.names import Names, beside, checked_names, default_names, listed
from yolort.models.network_module import NetworkModule
from yolort.models.published import PUBLISHED, download, is_published

_TIMM_NAME = re.compile(r"yolov[23]-[\w.]+")


def load_model(
    model: StrPath | None = None,
    weights: StrPath | None = None,
    *,
    names: Names | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
) -> Model:
    """A trained model, in eval mode.

    Args:
        model: a built-in name, a Darknet .cfg, an ONNX detector, a checkpoint or a run's folder. It may be left out
            where `weights` is a checkpoint, has its cfg beside it, or is a published file.
        weights: Darknet weights. Without them a cfg takes the file of its own name beside it, and a built-in name
            downloads the published file.
        names: class names, or a file of them. Without them a cfg takes a .names file beside it with the right count.
        size: the input's size, if not the model's own.
        resize: "letterbox" or "stretch", if not the model's own.
    """
    source = _resolve(model, weights)
    if _is_onnx(source):
        from yolort.models.fine_tuning import model_from_onnx

        return model_from_onnx(Path(source), names).with_input(size, resize).eval()
    checkpoint = next(
        (p for p in (weights and Path(weights), source) if isinstance(p, Path) and is_checkpoint(p)), None
    )
    if checkpoint:
        if weights and not is_checkpoint(Path(weights)):
            raise YolortError(f"{source}: a checkpoint has its own weights. Leave out --weights.")
        if isinstance(source, Path) and is_checkpoint(source) and not source.samefile(checkpoint):
            raise YolortError(f"{source} and {checkpoint} are two checkpoints. Pass only the one that you mean.")
        loaded = read_checkpoint(checkpoint)[0]
        if not (isinstance(source, Path) and is_checkpoint(source)) and not _is_architecture_of(source, loaded):
            raise YolortError(f"{checkpoint}: holds another network than {source}. Pass the checkpoint alone.")
        loaded.spec = replace(loaded.spec, names=checked_names(names, loaded.spec.classes) or loaded.spec.names)
    elif isinstance(source, str) and source not in builtin.BUILTIN:
        raise YolortError(f"{source}: has only a pretrained backbone. Train it with `yolort train --model {source}`.")
    else:
        loaded = _import_darknet(source, weights, names)
    return loaded.with_input(size, resize).eval()


def is_classifier(model: StrPath | None, weights: StrPath | None) -> bool:
    """Whether the model that these name has no detection heads."""
    source = _resolve(model, weights)
    if isinstance(source, str):
        return source in builtin.CLASSIFIERS
    if _is_onnx(source):
        return False
    if is_checkpoint(source):
        return not read_checkpoint(source)[0].spec.heads
    return any(section.kind == "softmax" for section in _sections(source))


def training_fingerprints(model: Model | StrPath | None, weights: StrPath | None = None) -> list[str] | None:
    """The fingerprints of the images that a checkpoint was trained on, or None where they are lost.

    The list is empty for any other kind of model, since yolort did not train it.
    """
    source = weights or model
    if not isinstance(source, str | os.PathLike) or os.fspath(source).lower() in builtin.BUILTIN:
        return []
    path = Path(source, BEST) if Path(source).is_dir() else Path(source)
    if not path.is_file() or not is_checkpoint(path):
        return []
    extra = read_checkpoint(path)[2]
    if isinstance(extra, dict) and "trained_on" in extra:
        return extra["trained_on"]
    listed_beside = path.with_name(TRAINED_ON)
    return read_text(listed_beside, limits.ANNOTATION_BYTES).split() if listed_beside.is_file() else None


def start_model(
    model: StrPath | None,
    weights: StrPath | None,
    names: Sequence[str],
    size: Size | None,
    tree: Tree | None = None,
    family: str | None = None,
    input: str | None = None,
) -> Model:
    """A model to train on these classes, with whatever of `weights` fits it and the rest at random.

    Args:
        model: as for `load_model`, or a timm backbone as in "yolov3-resnet18". A cfg's `filters` are derived.
        weights: whole Darknet weights of any class count, a backbone file, a classifier's weights, or a checkpoint.
        tree: the hierarchy of `names`.
        family: for an ONNX file, as `build` takes it. Likewise `input`.
    """
    source = _resolve(model, weights)
    trained = None
    if _is_onnx(source):
        from yolort.models.fine_tuning import model_from_onnx

        trained = model_from_onnx(Path(source), None, family, input)
    elif family or input:
        raise YolortError(f"{source}: describes its own input. --family and --input are for an ONNX file.")
    elif isinstance(source, Path) and is_checkpoint(source):
        trained = read_checkpoint(source)[0]
    if trained and isinstance(trained.network, NetworkModule):
        from yolort.models.fine_tuning import with_classes

        if tree or (weights and not Path(source).samefile(weights)):
            raise YolortError(
                f"{source}: is fine-tuned from its own weights, and with no class tree. Leave those options out."
            )
        return with_classes(trained, names).with_input(size).train()
    if trained:
        started = _like(trained, tuple(names))
    elif isinstance(source, str) and source not in builtin.BUILTIN:
        from yolort.models.pretrained import timm_model

        started = timm_model(source, names, parse_size(size or 416), pretrained=weights is None)
    else:
        started = _model(
            Darknet(heads.with_classes(_checked(_sections(source)), len(names))).initialise(), tuple(names)
        )
    if weights and is_checkpoint(Path(weights)):
        trained = read_checkpoint(weights)[0]
    elif weights:
        _start_from_darknet(started, WeightsFile.open(weights), source)
    if trained:
        _transfer(trained.network, started.network, weights or source)
    if tree:
        started.spec = replace(started.spec, tree=tree)
    elif not started.spec.tree and ((trained and trained.spec.tree) or _names_a_tree(started)):
        log.warning("%s has a class tree, but these classes are trained without one. Pass --tree to keep it.", source)
    return started.with_input(size).train()


def _names_a_tree(model: Model) -> bool:
    return isinstance(model.network, Darknet) and any("tree" in section.options for section in model.network.sections)


def _resolve(model: StrPath | None, weights: StrPath | None) -> str | Path:
    """A name, or a file."""
    for given in filter(None, (model, weights)):
        _refuse_other_formats(Path(given))
    if weights and (_is_onnx(model) or _is_onnx(weights)):
        raise YolortError("an ONNX file has its own network and weights. Pass it as --model, and leave out --weights.")
    if model is None:
        if weights is None:
            raise YolortError("no model was named. Pass a built-in name, a .cfg file or a checkpoint.")
        if is_checkpoint(path := Path(weights)):
            return path
        if model := beside(path, ".cfg") or next((name for name in PUBLISHED if is_published(path, name)), None):
            return _resolve(model, weights)
        raise YolortError(f"{weights}: Darknet weights do not describe their network. Pass --model as well.")
    path, name = Path(model), os.fspath(model).lower()
    if name in builtin.BUILTIN:
        return name
    if path.suffix.lower() == ".weights" and not weights:
        raise YolortError(f"{model}: is a weights file. Pass it as --weights, and its .cfg as --model.")
    if path.exists():
        return path / BEST if path.is_dir() else path
    if _TIMM_NAME.fullmatch(name) and path.suffix.lower() not in (".cfg", ".safetensors"):
        return name
    raise YolortError(f"{model}: is neither a file nor a built-in model. These are: {', '.join(builtin.BUILTIN)}.")


def _is_onnx(source: StrPath | None) -> bool:
    return source is not None and Path(source).suffix.lower() == ".onnx"


def _refuse_other_formats(path: Path) -> None:
    if path.suffix.lower() in (".pt", ".pth"):
        name = shlex.quote(str(path))
        raise YolortError(
            f"{path}: yolort does not load {path.suffix} files, since unpickling one can run any code. Export it to "
            f"ONNX with the project that trained it, and pass that file: `yolo export model={name} format=onnx` for "
            f"ultralytics, or `python export.py --weights {name} --include onnx` for YOLOv5."
        )


def _sections(source: str | Path, classes: int | None = None) -> list[Section]:
    if isinstance(source, str):
        return builtin.builtin_sections(source, classes)
    if source.suffix.lower() in (".pkl", ".h5", ".plan", ".engine", ".tflite"):
        raise YolortError(
            f"{source}: yolort does not load {source.suffix} files. Pass an ONNX file, a .cfg or a checkpoint."
        )
    return read_cfg(source)


def _checked(sections: list[Section]) -> list[Section]:
    for section in sections:
        check_keys(section)
    return sections


def _is_architecture_of(source: str | Path, trained: Model) -> bool:
    """Whether a name or a cfg describes the network of a checkpoint. Training sets the classes, anchors and size."""
    if isinstance(source, str) and source not in builtin.BUILTIN:
        stated = trained.architecture or {}
        return source.partition(".")[0] == f"{stated.get('family')}-{stated.get('backbone')}".partition(".")[0]
    sections, network = _sections(source), trained.network
    if not isinstance(network, Darknet) or [s.kind for s in sections] != [s.kind for s in network.sections]:
        return False
    return Darknet(heads.with_spec(sections, trained.spec)).outline() == network.outline()


def _model(network: Darknet, names: tuple[str, ...]) -> Model:
    sections = network.sections
    spec = Spec(
        input_size(sections[0]),
        tuple(map(heads.read_head, heads.head_sections(sections))),
        names,
        "letterbox" if sections[0].flag("letter_box") else "stretch",
        heads.diou_beta(sections),
    )
    return Model(network, spec, {"kind": "darknet", "cfg": render_cfg(sections)})


def _import_darknet(source: str | Path, weights: StrPath | None, names: Names | None) -> Model:
    sections = _checked(_sections(source, len(listed(names)) if names else None))
    network = Darknet(sections)
    classes = heads.class_count(network)
    tree, tree_names = heads.cfg_tree(sections, classes) or (None, None)
    model = _model(network, checked_names(names, classes) or default_names(source, classes, tree_names))
    weights = weights or (download(source) if isinstance(source, str) else beside(source, ".weights"))
    if weights is None:
        raise YolortError(f"{source}: has no weights beside it. Pass them with --weights.")
    file = WeightsFile.open(weights)
    if file.floats != network.stored_count():
        raise file.mismatch(network)
    network.initialise(random=False)
    file.load_into(network)
    model.spec = replace(_as_trained(model.spec, file), tree=tree)
    return model


def _as_trained(spec: Spec, file: WeightsFile) -> Spec:
    """What the weights themselves tell about how they were trained."""
    pairs = tuple(zip(builtin.V3_TINY_ANCHORS[::2], builtin.V3_TINY_ANCHORS[1::2], strict=True))
    if len(spec.heads) == 2 and spec.heads[1].anchors == pairs[:3] and is_published(file.path, "yolov3-tiny"):
        log.info("These are the published yolov3-tiny weights, which want mask 1,2,3 in place of 0,1,2: using that.")
        spec = replace(spec, heads=(spec.heads[0], replace(spec.heads[1], anchors=pairs[1:4])))
    return replace(spec, resize="letterbox") if file.letterboxed else spec


def _like(trained: Model, names: tuple[str, ...]) -> Model:
    """The same architecture at random, for these classes."""
    spec = replace(trained.spec, names=names, tree=trained.spec.tree if names == trained.spec.names else None)
    if isinstance(trained.network, Darknet):
        return Model(Darknet(heads.with_spec(trained.network.sections, spec)).initialise(), spec, trained.architecture)
    from yolort.models.pretrained import timm_network

    assert trained.architecture
    return Model(timm_network(trained.architecture, spec, pretrained=False), spec, trained.architecture)


def _start_from_darknet(model: Model, file: WeightsFile, source: str | Path) -> None:
    network = model.network
    if not isinstance(network, Darknet):
        raise YolortError(f"{file.path}: Darknet weights do not fit {source}. Name the cfg that they belong to.")
    model.spec = _as_trained(model.spec, file)
    if file.ends_on_a_layer(network):
        log.info("%s: loaded the first %d of %d layers", file.path, file.load_into(network), len(network.steps))
        return
    # Each class adds the same number of floats, so the file's size gives its class count.
    for sections in network.sections, *map(builtin.builtin_sections, builtin.CLASSIFIERS):
        one, two = (Darknet(heads.with_classes(sections, classes)).stored_count() for classes in (1, 2))
        more, rest = divmod(file.floats - one, two - one)
        if more >= 0 and not rest:
            whole = Darknet(heads.with_classes(sections, 1 + int(more))).initialise(random=False)
            file.load_into(whole)
            return _transfer(whole, network, file.path)
    raise file.mismatch(network)


def _transfer(source: nn.Module, target: nn.Module, name: StrPath) -> None:
    """Copy each module whose tensors have the same names and shapes in both."""
    given, wanted = source.state_dict(), target.state_dict()
    differing = {key.rpartition(".")[0] for key in wanted if key not in given or given[key].shape != wanted[key].shape}
    taken = {key: given[key] for key in wanted if key.rpartition(".")[0] not in differing}
    if 2 * len(taken) < min(len(given), len(wanted)):
        raise YolortError(
            f"{name}: is of another architecture, and few of its layers fit. Name the model that it is of."
        )
    target.load_state_dict(taken, strict=False)
    log.info("%s: loaded %d of the model's %d tensors", name, len(taken), len(wanted))
