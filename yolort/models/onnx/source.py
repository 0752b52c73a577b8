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
from yolort.core.preprocessing import Resize
from yolort.core.reference.network import Rounding
from yolort.core.spec import Size, Spec
from yolort.graph.source import Source
from yolort.images import builtin_images
from yolort.models.names import COCO_NAMES, Names, checked_names, default_names, listed
from yolort.models.onnx import families, raw_heads
from yolort.models.onnx.cut import Cut, find_cut, gives_rows, refuse_rotated
from yolort.models.onnx.file import read_onnx
from yolort.models.onnx.kept import Kept, find_kept
from yolort.models.onnx.merging import merge
from yolort.models.onnx.metadata import Metadata, read_input, refuse_other_tasks
from yolort.models.onnx.nodes import is_nms
from yolort.models.onnx.original import CannotRun, Original
from yolort.models.onnx.plain import Plain
from yolort.models.onnx.quantised import undo_quantisation
from yolort.models.onnx.tables import Table, tables
from yolort.models.onnx.writing import cut_graph, kept_graph

_OLDEST_OPSET = 7


def import_onnx(
    path: Path,
    names: Names | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    family: str | None = None,
) -> Source:
    families.check_family(family)
    with reading(path):
        path.open("rb").close()
    try:
        return _Import(path, names, size).source(resize, family)
    except CannotRun as error:
        raise YolortError(f"{path}: {error}. The file is damaged: copy or export it again.") from error
    except YolortError as error:
        raise YolortError(f"{path}: {error}") from error


class _Import:
    def __init__(self, path: Path, names: Names | None, size: Size | None) -> None:
        model = read_onnx(path)
        self.path, self.names, self.metadata = path, names, Metadata(model)
        refuse_other_tasks(model, self.metadata)
        image = read_input(model, self.metadata, size)
        undo_quantisation(model.graph)
        self.size, self.original = image.size, Original(model, image.name, image.batch)
        if self.original.opset < _OLDEST_OPSET:
            raise YolortError(f"has opset {self.original.opset}. Export it with opset {_OLDEST_OPSET} or later.")
        try:
            self.original.trace(reference.preprocess(as_frame(builtin_images()[0]), self.size, "stretch")[0])
        except CannotRun as error:
            if not image.is_dynamic:
                raise
            raise YolortError(
                f"at {self.size[0]}x{self.size[1]}, {error}. Pass the --size that it was exported at, or a multiple "
                "of its largest stride."
            ) from error
        self.plain = Plain(self.original)
        merge(self.plain)

    def source(self, resize: Resize | None, family: str | None) -> Source:
        if description := self.metadata.text.get("yolort"):
            if family:
                raise YolortError("is yolort's own export, which describes its input. Leave out --family.")
            spec, cut = raw_heads.own_export(self.plain, description)
            own = families.own_postprocessing(self.original, self.metadata, None, spec.postprocessing)
            names = checked_names(self.names, spec.classes) or spec.names
            spec = replace(spec, size=self.size, names=names, resize=resize or spec.resize, postprocessing=own)
            return self._cut_source(cut, spec)
        found = raw_heads.darknet_export(self.original, self.plain) or self._recognise_tail()
        return self._described(found, resize, family)

    def _recognise_tail(self) -> Cut | Kept:
        candidates: list[Table] = []
        for table in tables(self.original, self.plain):
            refuse_rotated(table)
            if cut := find_cut(table, self.size, self._mask_channels()):
                self._check_final_rows(table, cut)
                return cut
            candidates.append(table)
        names = listed(self.names) if self.names else self.metadata.names
        extra_columns = self._mask_channels() or self.metadata.keypoint_columns
        for table in candidates:
            if kept := find_kept(table, self.size, len(names) if names else None, extra_columns):
                return kept
        raise self._unknown_layout()

    def _output_shapes(self) -> list[tuple[int, ...]]:
        return [self.original.shapes.get(name, ()) for name in self.original.outputs]

    def _mask_channels(self) -> int:
        """A segmentation model has one more output: prototype masks, at a quarter or half of the input's size."""
        grids = [(self.size[1] // stride, self.size[0] // stride) for stride in (2, 4)]
        return next((shape[1] for shape in self._output_shapes() if shape[2:] in grids), 0)

    def _check_final_rows(self, table: Table, cut: Cut) -> None:
        """An end-to-end file's own output is its best boxes, so the cut must also give those."""
        original, output = self.original, self.original.outputs[0]
        kinds = {node.op_type for node in original.selecting}
        if "TopK" not in kinds or any(map(is_nms, original.selecting)) or not self.metadata.is_ultralytics:
            return
        rows = original.run([output], values := table.probe[0])[output]
        if rows.ndim == 3 and rows.shape[2] >= 6 and not gives_rows(cut, values, rows[0], self.size):
            raise YolortError("its output is not the corners, score and class of its best boxes. Export it again.")

    def _unknown_layout(self) -> YolortError:
        shapes = self._output_shapes()
        if all(len(shape) == 5 for shape in shapes):
            return YolortError(
                "ends at raw heads and does not hold their anchors, as YOLOv7's plain export does. "
                "Export it again with --grid, or for YOLOv5 without --train."
            )
        if len(shapes) == 1 and shapes[0] and shapes[0][0] == self.original.batch and math.prod(shapes[0][2:]) == 1:
            return YolortError("is a classifier, which gives no boxes. Use a detection model.")
        pairs = zip(self.original.outputs, shapes, strict=True)
        outputs = ", ".join(f"{name} {list(shape) or ''}".strip() for name, shape in pairs)
        return YolortError(
            f"its outputs ({outputs}) are in a layout that yolort does not know, and are not decoded boxes. "
            "Export it with its box decoding included, or use one of the families in docs/onnx.md."
        )

    def _described(self, found: Cut | Kept, resize: Resize | None, name: str | None) -> Source:
        cut, evidence = found if isinstance(found, Cut) else None, "as asked"
        context = self.original, self.plain
        if not (asked := name):
            name, evidence = families.recognise(*context, self.metadata, cut, self.size)
        log.info("Family: %s, %s", name, evidence if asked else f"since {evidence}")
        family = families.FAMILIES[name]
        family = family._replace(preprocessing=families.own_preprocessing(*context, self.size, family))
        if not asked and not self.metadata.names:
            families.check_input_range(*context, self.size, family)
        spec = Spec(
            self.size,
            tuple(cut.heads if cut else [Head("boxes")]),
            self._class_names(found.classes),
            resize or family.resize,
            preprocessing=family.preprocessing,
            postprocessing=families.own_postprocessing(self.original, self.metadata, cut, family.postprocessing),
        )
        if self._mask_channels():
            log.warning("This is a segmentation model. yolort gives its boxes, and no masks.")
        elif self.metadata.keypoint_columns or (cut and cut.drops_channels):
            log.warning("This is a pose model, or has other extra outputs. yolort gives its boxes, and no keypoints.")
        if isinstance(found, Kept):
            return self._kept_source(found, spec)
        if name == "yolov7" and found.classes == 1 and found.heads[0].kind == "yolov5":
            log.info("YOLOv7 does not train the class output of a model with one class, so the score is objectness.")
            found = found.with_objectness_as_score()
        proof = ", and give the file's own boxes and scores" if found.reading else ""
        log.info(
            "Heads: %d of the kind %r are cut at their last convolutions%s", len(spec.heads), spec.heads[0].kind, proof
        )
        return self._cut_source(found, spec)

    def _class_names(self, classes: int) -> tuple[str, ...]:
        if given := checked_names(self.names, classes):
            return given
        if stated := self.metadata.names:
            if len(stated) == classes:
                return stated
            log.warning("The file's metadata has %d names for %d classes, so they are ignored.", len(stated), classes)
        return default_names(self.path, classes, coco=COCO_NAMES)

    def _cut_source(self, cut: Cut, spec: Spec) -> Source:
        original, wanted = self.original, [piece.name for pieces in cut.pieces for piece in pieces]

        def run(image: np.ndarray, rounding: Rounding | None) -> list[np.ndarray]:
            heads = cut.tensors(original.run(wanted, original.batched(image), rounding))
            return [head.astype(ml_dtypes.bfloat16).astype(np.float32) for head in heads] if rounding else heads

        grids = [original.shapes[pieces[0].name][2:] for pieces in cut.pieces]
        shapes = [(head.channels(spec.classes), h, w) for head, (h, w) in zip(spec.heads, grids, strict=True)]
        return Source(cut_graph(self.plain, cut, self.size, shapes), spec, shapes, run)

    def _kept_source(self, kept: Kept, spec: Spec) -> Source:
        original, size, reading = self.original, self.size, kept.reading
        log.info(
            "Heads: the file's own box decoding is kept, in fp32. It gives %s %s, %s.",
            "corners" if reading.corners else "centres and sizes",
            "from 0 to 1" if reading.normalised else "in pixels",
            "objectness and class scores" if reading.objectness else "and class scores",
        )

        def run(image: np.ndarray, rounding: Rounding | None) -> list[np.ndarray]:
            return kept.tensors(original.run(kept.table.convolutions, original.batched(image), rounding), size)

        shape = spec.heads[0].channels(spec.classes), 1, kept.table.parts[0].rows
        return Source(kept_graph(self.plain, kept, size), spec, [shape], run)
