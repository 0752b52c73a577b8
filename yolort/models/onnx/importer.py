"""From an ONNX file to what the compiler starts from. docs/onnx.md describes the steps for users."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import reading
from yolort.core import reference
from yolort.core.frame import as_frame
from yolort.core.heads import Head
from yolort.core.preprocessing import DARKNET, Resize, least_input
from yolort.core.reference.network import Reference, Rounding
from yolort.core.spec import Postprocessing, Size, Spec, parse_size
from yolort.graph.imported_model import ImportedModel
from yolort.graph.nodes import shape_of
from yolort.graph.reshaping import free_batch, free_size
from yolort.images import builtin_images
from yolort.models.names import COCO_NAMES, Names, checked_names, default_names, listed
from yolort.models.onnx import families, raw_heads
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.decoded_output import DecodedOutput, find_decoded_output, formats_on_grid
from yolort.models.onnx.edits import inner_resize, remove_resize
from yolort.models.onnx.file import read_onnx
from yolort.models.onnx.final_output import not_reproduced, own_postprocessing, reproduce_selection, stated_nms
from yolort.models.onnx.head_extraction import (
    HeadExtraction,
    Piece,
    extract_heads,
    not_rotated_as_known,
    refuse_rotated,
    whole,
)
from yolort.models.onnx.input_check import FirstLayer, check_input, input_text, with_input
from yolort.models.onnx.metadata import Metadata, read_input, refuse_other_tasks
from yolort.models.onnx.nodes import is_nms, is_standard
from yolort.models.onnx.probe import TailProbe, probes
from yolort.models.onnx.reference_interpreter import CannotRun, ReferenceInterpreter
from yolort.models.onnx.writing import with_decoded_output, with_heads

_OLDEST_OPSET = 7


def import_onnx(
    path: Path,
    names: Names | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    family: str | None = None,
    input: str | None = None,
) -> ImportedModel:
    families.check_family(family)
    if input is not None:
        with_input(DARKNET, input)
    with reading(path):
        path.open("rb").close()
    try:
        return _Import(path, names, size).run(resize, family, input)
    except CannotRun as error:
        raise YolortError(f"{path}: {error}. The file is damaged: copy or export it again.") from error
    except YolortError as error:
        raise YolortError(f"{path}: {error}") from error


class _Tail(NamedTuple):
    """What a file does after its last convolutions."""

    found: HeadExtraction | DecodedOutput
    heads: HeadExtraction | None  # also where they cannot replace the tail, since they still show the family
    selection: Postprocessing | None = None  # reproduces the file's own NMS or top-k


class _Import:
    """The file is examined at its own size. `wanted_size` is that of the plan."""

    def __init__(self, path: Path, names: Names | None, size: Size | None) -> None:
        model, is_quantised = read_onnx(path)
        self.path = path
        self.names = names
        self.compared: list[str] = []
        self.assumed: list[str] = []
        if is_quantised:
            log.warning(
                "This file is quantised. Its 8-bit weights are used as stored, but its activations are not rounded to "
                "8 bits, so scores differ from those of ONNX Runtime."
            )
            self.assumed.append("that the model is the file's 8-bit weights, with activations that are not rounded")
        self.metadata = Metadata(model)
        refuse_other_tasks(model, self.metadata)
        self._trace(model, size)
        resize = inner_resize(self.interpreter)
        self.stretches = resize is not None
        if resize is not None and not self._has_boxes_at_input_size(model):
            remove_resize(model, self.interpreter, resize)
            self._trace(model, size)
            log.info("The file stretches every image to %dx%d, so yolort does that in its place.", *self.size)
        self.wanted_size = self.size if size is None else parse_size(size)
        self.canonical = Canonical(model, self.interpreter)

    def _has_boxes_at_input_size(self, model: onnx.ModelProto) -> bool:
        """Whether a static file that resizes its input scales its boxes back."""
        if self.input.is_dynamic:
            return False
        tables = probes(self.interpreter, Canonical(model, self.interpreter))
        return any(formats_on_grid(table, self.size) for table in tables)

    def _trace(self, model: onnx.ModelProto, size: Size | None) -> None:
        self.input = read_input(model, self.metadata, size)
        self.size = self.input.size
        self.interpreter = ReferenceInterpreter(model, self.input.name, self.input.batch, self.input.channels)
        if self.interpreter.opset < _OLDEST_OPSET:
            raise YolortError(f"has opset {self.interpreter.opset}. Export it with opset {_OLDEST_OPSET} or later.")
        try:
            self.interpreter.trace(reference.preprocess(as_frame(builtin_images()[0]), self.size, "stretch")[0])
        except CannotRun as error:
            if not self.input.is_dynamic:
                raise
            raise YolortError(
                f"at {self.size[0]}x{self.size[1]}, {error}. Pass the --size that it was exported at, or a multiple "
                "of its largest stride."
            ) from error

    def run(self, resize: Resize | None, family: str | None, input: str | None) -> ImportedModel:
        resize = resize or ("stretch" if self.stretches else None)
        if description := self.metadata.text.get("yolort"):
            if family or input:
                raise YolortError("is yolort's own export, which describes its input. Leave out --family and --input.")
            imported = self._own_export(description, resize)
        else:
            imported = self._described(self._recognise_tail(), resize, family, input)
        return replace(imported, compared=tuple(self.compared), assumed=tuple(self.assumed))

    def _own_export(self, description: str, resize: Resize | None) -> ImportedModel:
        spec, extraction = raw_heads.own_export(self.canonical, description)
        if nms := next(filter(is_nms, self.interpreter.selecting), None):
            stated = stated_nms(self.interpreter, nms)
            spec = replace(spec, postprocessing=replace(spec.postprocessing, conf=stated.conf, iou=stated.iou))
        names = checked_names(self.names, spec.classes) or spec.names
        spec = replace(spec, size=self.wanted_size, names=names, resize=resize or spec.resize)
        self.assumed.append("the input and the decode that yolort's export recorded in the file")
        pads_to_stride = self.metadata.is_ultralytics and spec.preprocessing.placement == "centre"
        return self._with_heads(extraction, spec, pads_to_stride)

    def _recognise_tail(self) -> _Tail:
        """The first reading of the file's tail that gives the file's final output."""
        if heads := raw_heads.darknet_export(self.interpreter, self.canonical, self.path):
            self.assumed.append("Darknet's decode, since the file has none")
            return _Tail(heads, heads)
        tables = list(probes(self.interpreter, self.canonical))
        prototypes = self._prototypes()
        for table in tables:
            for extraction in extract_heads(table, self.size, prototypes):
                heads = heads or extraction
                if tail := self._reproducing(table, extraction, extraction):
                    return tail
        if self.metadata.text.get("task") == "obb":
            raise not_rotated_as_known()
        for table in tables:
            refuse_rotated(table)
        names = listed(self.names) if self.names else self.metadata.names
        classes = heads.classes if heads else len(names) if names else None
        extra_columns = len(prototypes.channels) if prototypes else self.metadata.keypoint_columns
        refusal = not_reproduced() if heads else None
        for table in tables:
            try:
                decoded = find_decoded_output(table, self.size, classes, extra_columns * (len(table.parts) == 1))
            except YolortError as error:
                refusal = refusal or error
                continue
            if decoded and (not heads or decoded.classes == classes):
                if tail := self._reproducing(table, decoded, heads):
                    return tail
                refusal = refusal or not_reproduced()
        raise refusal or self._unknown_layout()

    def _reproducing(
        self, table: TailProbe, found: HeadExtraction | DecodedOutput, heads: HeadExtraction | None
    ) -> _Tail | None:
        selecting = self.interpreter.selecting
        selection = reproduce_selection(table, found, self.size) if selecting else None
        if selecting and not selection:
            return None
        if isinstance(found, HeadExtraction) and found.table_format:
            extra = found.heads[0].extra
            what = f" of boxes and {extra.title}" if extra and extra.kind != "angle" else ""
            self.compared.append(f"yolort's decode{what} with the file's, on random logits")
        elif isinstance(found, HeadExtraction) and not selecting:
            self.assumed.append("YOLOX's decode, since the file has none")
        if any(is_nms(node) and not is_standard(node) for node in selecting):
            self.compared.append("the boxes and scores with those that the file gives its NMS plugin")
            self.assumed.append("that the NMS plugin, which only TensorRT runs, does what its attributes say")
        elif selecting:
            self.compared.append("the final detections with the file's own final output, on made-up boxes")
        return _Tail(found, heads, selection)

    def _output_shapes(self) -> list[tuple[int, ...]]:
        return [self.interpreter.shapes.get(name, ()) for name in self.interpreter.outputs]

    def _prototypes(self) -> Piece | None:
        """A segmentation model has one more output: prototype masks, at a quarter or half of the input's size."""
        grids = [(self.size[1] // stride, self.size[0] // stride) for stride in (2, 4)]
        outputs = zip(self.interpreter.outputs, self._output_shapes(), strict=True)
        return next((whole(name, shape[1]) for name, shape in outputs if shape[2:] in grids), None)

    def _unknown_layout(self) -> YolortError:
        shapes = self._output_shapes()
        if all(len(shape) == 5 for shape in shapes):
            return YolortError(
                "ends at raw heads and does not hold their anchors, as YOLOv7's plain export does. "
                "Export it again with --grid, or for YOLOv5 without --train."
            )
        if len(shapes) == 1 and shapes[0] and shapes[0][0] == self.interpreter.batch and math.prod(shapes[0][2:]) == 1:
            return YolortError("is a classifier, which gives no boxes. Use a detection model.")
        pairs = zip(self.interpreter.outputs, shapes, strict=True)
        outputs = ", ".join(f"{name} {list(shape) or ''}".strip() for name, shape in pairs)
        return YolortError(
            f"its outputs ({outputs}) are in a layout that yolort does not know, and are not decoded boxes. "
            "Export it with its box decoding included, or use one of the families in docs/onnx.md."
        )

    def _described(self, tail: _Tail, resize: Resize | None, asked: str | None, input: str | None) -> ImportedModel:
        found = tail.found
        first = str(families.first_convolution(self.canonical).outputs[0].name)
        first_layer = FirstLayer(self.interpreter, first, self.size)
        name, evidence = (
            (asked, "") if asked else families.recognise(first_layer, self.metadata, tail.heads, bool(input))
        )
        log.info("Family: %s, %s", name, "as asked" if asked else f"since {evidence}")
        family = families.FAMILIES[name]
        if input:
            preprocessing = with_input(family.preprocessing, input)
        else:
            preprocessing = families.own_preprocessing(self.interpreter, self.canonical, self.size, family)
        spec = Spec(
            self.wanted_size,
            tuple(found.heads if isinstance(found, HeadExtraction) else [Head("boxes")]),
            self._class_names(found.classes),
            resize or family.resize,
            preprocessing=preprocessing,
            postprocessing=self._postprocessing(tail, family.postprocessing),
        )
        if not resize:
            self.assumed.append(f"the {name} family's {spec.resize}")
        if spec.extra:
            log.info("The model gives %s.", spec.extra.title)
        elif self._prototypes() or self.metadata.keypoint_columns or found.drops_channels:
            log.warning(
                "This file has masks, keypoints or other extra outputs, in a form that yolort's decode does not "
                "reproduce. yolort gives its boxes, and no %s.",
                "masks" if self._prototypes() else "keypoints",
            )
        if isinstance(found, DecodedOutput):
            imported = self._with_decoded_output(found, spec)
        else:
            if name == "yolov7" and found.classes == 1 and not spec.extra and found.heads[0].kind == "yolov5":
                log.info("YOLOv7 does not train the class of a model with only one, so the score is objectness.")
                found = found.with_objectness_as_score()
            log.info("Heads: %d of the kind %r are cut at their last convolutions", len(spec.heads), spec.heads[0].kind)
            imported = self._with_heads(found, spec, family.pads_to_stride)
        option = f"--input {input}" if input else asked and f"--family {asked}"
        self._check_input(first_layer, imported.reference, replace(spec, size=self.size), option)
        return imported

    def _postprocessing(self, tail: _Tail, usual: Postprocessing) -> Postprocessing:
        takes_best = any(node.op_type == "TopK" for node in self.interpreter.selecting)
        has_corners = bool(tail.heads and tail.heads.table_format and tail.heads.table_format.corners)
        stated = self.metadata.literal("end2end")
        is_end_to_end = (takes_best and stated is not False) or (has_corners and stated is True)
        own = own_postprocessing(tail.selection, usual, is_end_to_end)
        if not own.nms:
            log.info("The model is end-to-end: it gives one box an object, so there is no NMS.")
        elif tail.selection and tail.selection.nms:
            kind = "class-agnostic" if own.agnostic else "per class"
            log.info(
                "The file's own NMS is replaced by yolort's, %s, with conf %g and iou %g.", kind, own.conf, own.iou
            )
        else:
            self.assumed.append(f"NMS with conf {own.conf:g} and iou {own.iou:g}, since the file has none")
        return own

    def _check_input(self, first_layer: FirstLayer, network: Reference, spec: Spec, option: str | None) -> None:
        """An option is obeyed even where the images contradict it."""
        verdict = check_input(first_layer, network, spec)
        text = input_text(spec.preprocessing)
        if verdict.contradiction and not option:
            raise YolortError(
                f"does not take its family's input: {verdict.contradiction}. State the colour order and range that it "
                "was trained with, as in --input rgb,0-255."
            )
        if verdict.contradiction:
            log.warning("%s is obeyed, but the images contradict it: %s.", option, verdict.contradiction)
            self.assumed.insert(0, f"the input {text}, WHICH THE IMAGES CONTRADICT")
        elif verdict.confirms_colour:
            self.compared.append(f"the input {text} with other ranges and colour orders, on images")
        else:
            self.compared.append("the input's range with what the first layer was trained on")
            self.assumed.insert(0, f"the colour order and normalisation of the input {text}")

    def _class_names(self, classes: int) -> tuple[str, ...]:
        if given := checked_names(self.names, classes):
            return given
        if stated := self.metadata.names:
            if len(stated) == classes:
                return stated
            log.warning("The file's metadata has %d names for %d classes, so they are ignored.", len(stated), classes)
        return default_names(self.path, classes, coco=COCO_NAMES)

    def _fixed_size(self) -> YolortError:
        return YolortError(
            "its graph depends on the size that it was exported for, {}x{}. ".format(*self.size)
            + "Leave out --size, or export it at that size."
        )

    def _with_heads(self, extraction: HeadExtraction, spec: Spec, pads_to_stride: bool) -> ImportedModel:
        wanted = [piece.name for pieces in extraction.pieces for piece in pieces]
        self.canonical.end_at([self.canonical.values[name] for name in wanted])
        free = free_size(self.canonical.graph)
        shapes = {str(value.name): shape_of(value) for value in self.canonical.graph.outputs}
        if spec.size != self.size:
            if not free:
                raise self._fixed_size()
            shapes = free.shapes(spec.size) or {}
            if not shapes:
                raise YolortError(
                    "the size {}x{} does not fit this model, ".format(*spec.size)
                    + f"whose sides must be divisible by {free.stride}. "
                    + "Use {}x{}.".format(*least_input(spec.size, free.stride))
                )
        free_batch(self.canonical.graph, shapes)
        grids = [shapes[str(self.canonical.values[pieces[0].name].name)][2:] for pieces in extraction.pieces]
        channels = [sum(len(piece.channels) for piece in pieces) for pieces in extraction.pieces]
        head_shapes = [(count, rows, columns) for count, (rows, columns) in zip(channels, grids, strict=True)]
        own_interpreter = self.interpreter
        own_size = self.size
        is_dynamic = self.input.is_dynamic

        def run(image: np.ndarray, rounding: Rounding | None) -> list[np.ndarray]:
            size = image.shape[2], image.shape[1]
            interpreter = own_interpreter
            if size != own_size:
                stated = free.shapes(size) if free and not is_dynamic else None
                interpreter = interpreter.for_another_size(stated or {})
            heads = extraction.tensors(interpreter.run(wanted, interpreter.batched(image), rounding))
            return [head.astype(ml_dtypes.bfloat16).astype(np.float32) for head in heads] if rounding else heads

        takes_least = free and free.shapes((free.stride, free.stride))
        stride = free.stride if free and takes_least and pads_to_stride and spec.resize == "letterbox" else 0
        return ImportedModel(
            with_heads(self.canonical, extraction, spec.size, head_shapes), spec, head_shapes, run, stride
        )

    def _with_decoded_output(self, decoded: DecodedOutput, spec: Spec) -> ImportedModel:
        if spec.size != self.size:
            raise self._fixed_size()
        table_format = decoded.table_format
        log.info(
            "Heads: the file's own box decoding is kept, in fp32. It gives %s %s, %s.",
            "corners" if table_format.corners else "centres and sizes",
            "from 0 to 1" if table_format.normalised else "in pixels",
            "objectness and class scores" if table_format.objectness else "and class scores",
        )
        interpreter = self.interpreter

        def run(image: np.ndarray, rounding: Rounding | None) -> list[np.ndarray]:
            convolutions = interpreter.run(decoded.table.convolutions, interpreter.batched(image), rounding)
            return decoded.tensors(convolutions, spec.size)

        free_batch(self.canonical.graph, {})
        shape = spec.heads[0].channels(spec.classes), 1, decoded.table.parts[0].rows
        return ImportedModel(with_decoded_output(self.canonical, decoded, spec.size), spec, [shape], run)
