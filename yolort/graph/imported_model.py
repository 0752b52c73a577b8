"""What the compiler starts from."""

from dataclasses import dataclass

import onnx

from yolort.core.reference.network import Reference
from yolort.core.spec import Spec


@dataclass(frozen=True, eq=False)
class ImportedModel:
    graph: onnx.ModelProto  # canonical, float32 and with a free batch size, from "images" to "head0", "head1" and so on
    spec: Spec
    head_shapes: list[tuple[int, int, int]]  # channels, rows, columns
    reference: Reference
    # Where the model's own predictor pads a frame only to its stride, and its graph allows that: the stride. The
    # reference then takes any multiples of it. Otherwise 0.
    stride: int = 0
    # For an ONNX file, which does not describe itself: what the import checked, and what it could not.
    compared: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()
