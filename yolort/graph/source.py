"""What the compiler starts from."""

from dataclasses import dataclass

import onnx

from yolort.core.reference.network import Reference
from yolort.core.spec import Spec


@dataclass(frozen=True, eq=False)
class Source:
    graph: onnx.ModelProto  # float32 with a free batch size, from "images" to "head0", "head1" and so on
    spec: Spec
    head_shapes: list[tuple[int, int, int]]  # channels, rows, columns
    reference: Reference
