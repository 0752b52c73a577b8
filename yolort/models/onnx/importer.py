"""From an ONNX file to what the compiler starts from. docs/onnx.md describes the steps for users."""

import math
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import reading
from yolort.core import reference
from yolort.core.frame import as_frame
from yolort.core.heads import Head
from yolort.core.preprocessing import Resize, least_input
from yolort.core.reference.network import Rounding
from yolort.core.spec import Size, Spec, parse_size
from yolort.graph.imported_model import ImportedModel
from yolort.graph.nodes import shape_of
from yolort.graph.reshaping import free_batch, free_size
from yolort.images import builtin_images
from yolort.models.names import COCO_NAMES, Names, checked_names, default_names, listed
from yolort.models.onnx import families, raw_heads
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.decoded_output import DecodedOutput, find_decoded_output
from yolort.models.onnx.file import read_onnx
from yolort.models.onnx.head_extraction import HeadExtraction, extract_heads, gives_rows, refuse_rotated
from yolort.models.onnx.metadata import Metadata, read_input, refuse_other_tasks
from yolort.models.onnx.nodes import is_nms
from yolort.models.onnx.probe import TailProbe, probes
from yolort.models.onnx.quantised import undo_quantisation
from yolort.models.onnx.reference_interpreter import CannotRun, ReferenceInterpreter
from yolort.models.onnx.writing import with_decoded_output, with_heads

_OLDEST_OPSET = 7


def import_onnx(
    path: Path,
    names: Names | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    family: str | None = None,
) -> ImportedModel:
    families.check_family(family)
    with reading(path):
        path.open("rb").close()
    try:
        return _Import(path, names, size).run(resize, family)
    except CannotRun as error:
        raise YolortError(f"{path}: {error}. The file is damaged: copy or export it again.") from error
    except YolortError as error:
        raise YolortError(f"{path}: {error}") from error


class _Import:
    """The file is examined at its own size. `wanted_size` is that of the plan."""

    def __init__(self, path: Path, names: Names | None, size: Size | None) -> None:
        model = read_onnx(path)
        self.path = path
        self.names = names
        self.metadata = Metadata(model)
        refuse_other_tasks(model, self.metadata)
        self.input = read_input(model, self.metadata, size)
        self.size = self.input.size
        self.wanted_size = self.size if size is None else parse_size(size)
        undo_quantisation(model.graph)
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
        self.canonical = Canonical(model, self.interpreter)

    def run(self, resize: Resize | None, family: str | None) -> ImportedModel:
        if description := self.metadata.text.get("yolort"):
            if family:
                raise YolortError("is yolort's own export, which describes its input. Leave out --family.")
            spec, extraction = raw_heads.own_export(self.canonical, description)
            own = families.own_postprocessing(self.interpreter, self.metadata, None, spec.postprocessing)
            names = checked_names(self.names, spec.classes) or spec.names
            spec = replace(spec, size=self.wanted_size, names=names, resize=resize or spec.resize, postprocessing=own)
            return self._with_heads(extraction, spec, pads_to_stride=False)
        found = raw_heads.darknet_export(self.interpreter, self.canonical) or self._recognise_tail()
        return self._described(found, resize, family)

    def _recognise_tail(self) -> HeadExtraction | DecodedOutput:
        candidates: list[TailProbe] = []
        for table in probes(self.interpreter, self.canonical):
            refuse_rotated(table)
            if extraction := extract_heads(table, self.size, self._mask_channels()):
                self._check_final_rows(table, extraction)
                return extraction
            candidates.append(table)
        names = listed(self.names) if self.names else self.metadata.names
        extra_columns = self._mask_channels() or self.metadata.keypoint_columns
        for table in candidates:
            if decoded := find_decoded_output(table, self.size, len(names) if names else None, extra_columns):
                return decoded
        raise self._unknown_layout()

    def _output_shapes(self) -> list[tuple[int, ...]]:
        return [self.interpreter.shapes.get(name, ()) for name in self.interpreter.outputs]

    def _mask_channels(self) -> int:
        """A segmentation model has one more output: prototype masks, at a quarter or half of the input's size."""
        grids = [(self.size[1] // stride, self.size[0] // stride) for stride in (2, 4)]
        return next((shape[1] for shape in self._output_shapes() if shape[2:] in grids), 0)

    def _check_final_rows(self, table: TailProbe, extraction: HeadExtraction) -> None:
        """An end-to-end file's own output is its best boxes, so the heads must also give those."""
        interpreter, output = self.interpreter, self.interpreter.outputs[0]
        kinds = {node.op_type for node in interpreter.selecting}
        if "TopK" not in kinds or any(map(is_nms, interpreter.selecting)) or not self.metadata.is_ultralytics:
            return
        rows = interpreter.run([output], values := table.sample[0])[output]
        if rows.ndim == 3 and rows.shape[2] >= 6 and not gives_rows(extraction, values, rows[0], self.size):
            raise YolortError("its output is not the corners, score and class of its best boxes. Export it again.")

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

    def _described(
        self, found: HeadExtraction | DecodedOutput, resize: Resize | None, name: str | None
    ) -> ImportedModel:
        extraction, evidence = found if isinstance(found, HeadExtraction) else None, "as asked"
        context = self.interpreter, self.canonical
        if not (asked := name):
            name, evidence = families.recognise(*context, self.metadata, extraction, self.size)
        log.info("Family: %s, %s", name, evidence if asked else f"since {evidence}")
        family = families.FAMILIES[name]
        family = family._replace(preprocessing=families.own_preprocessing(*context, self.size, family))
        if not asked and not self.metadata.names:
            families.check_input_range(*context, self.size, family)
        spec = Spec(
            self.wanted_size,
            tuple(extraction.heads if extraction else [Head("boxes")]),
            self._class_names(found.classes),
            resize or family.resize,
            preprocessing=family.preprocessing,
            postprocessing=families.own_postprocessing(
                self.interpreter, self.metadata, extraction, family.postprocessing
            ),
        )
        if self._mask_channels():
            log.warning("This is a segmentation model. yolort gives its boxes, and no masks.")
        elif self.metadata.keypoint_columns or (extraction and extraction.drops_channels):
            log.warning("This is a pose model, or has other extra outputs. yolort gives its boxes, and no keypoints.")
        if isinstance(found, DecodedOutput):
            return self._with_decoded_output(found, spec)
        if name == "yolov7" and found.classes == 1 and found.heads[0].kind == "yolov5":
            log.info("YOLOv7 does not train the class output of a model with one class, so the score is objectness.")
            found = found.with_objectness_as_score()
        proof = ", and give the file's own boxes and scores" if found.table_format else ""
        log.info(
            "Heads: %d of the kind %r are cut at their last convolutions%s", len(spec.heads), spec.heads[0].kind, proof
        )
        return self._with_heads(found, spec, family.pads_to_stride)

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
        head_shapes = [(head.channels(spec.classes), h, w) for head, (h, w) in zip(spec.heads, grids, strict=True)]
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
