"""The compiled kernels. Tensors are NumPy arrays or torch tensors; a wrong type, shape or stride raises an error.

csrc/include/yolort gives each op's contract.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

_Tensor: TypeAlias = Any
_Spec: TypeAlias = Any  # yolort.core.heads.HeadFields
_Fields: TypeAlias = Any  # yolort.core.preprocessing.PreprocessFields
_Frame: TypeAlias = tuple[str, Sequence[_Tensor], tuple[float, float], bool]

CUDA_VERSION: str  # empty in a build without CUDA, which has no class Cuda
CUDA_ARCHITECTURES: str
FRAME_BYTES: int
RECORD_WORDS: int
SETTINGS_WORDS: int
GEOMETRY_WORDS: int
INTERLEAVED_CHANNELS: int
CHANNEL_BLOCK: int
ARENA: int
IMAGE: int
MAX_HEADS: int
MAX_ANCHORS: int
MAX_BINS: int
SETTINGS: np.dtype[np.void]
GEOMETRY: np.dtype[np.void]
LOSS_PARAMS: np.dtype[np.void]

class HeadKind:
    YOLO: HeadKind
    YOLO_NEW_COORDS: HeadKind
    REGION: HeadKind
    REGION_LOGISTIC: HeadKind
    BOXES: HeadKind
    YOLOV5: HeadKind
    YOLOX: HeadKind
    DISTANCES: HeadKind
    value: int

class Activation:
    LINEAR: Activation
    LEAKY: Activation
    LOGISTIC: Activation
    RELU6: Activation
    SWISH: Activation
    MISH: Activation
    value: int

class _Kernels:
    def decode(
        self,
        heads: Sequence[_Tensor],
        spec: _Spec,
        tree: _Tensor | None,
        settings: _Tensor,
        class_conf: _Tensor,
        best: _Tensor,
        records: _Tensor,
        /,
    ) -> None: ...
    def nms(
        self,
        heads: Sequence[_Tensor],
        spec: _Spec,
        tree: _Tensor | None,
        settings: _Tensor,
        class_conf: _Tensor,
        best: _Tensor,
        records: _Tensor,
        geometry: _Tensor,
        boxes: _Tensor,
        scores: _Tensor,
        classes: _Tensor,
        counts: _Tensor,
        /,
    ) -> None: ...
    def region_loss(
        self,
        heads: Sequence[_Tensor],
        spec: _Spec,
        tree: _Tensor | None,
        params: Sequence[float],
        truths: _Tensor,
        scale: _Tensor | None,
        workspace: _Tensor,
        terms: _Tensor,
        counts: _Tensor,
        gradients: Sequence[_Tensor],
        /,
    ) -> None: ...

class Cpu(_Kernels):
    def __init__(self, threads: int, /) -> None: ...
    def preprocess(self, frames: Sequence[_Frame], fields: _Fields, input: _Tensor, geometry: _Tensor, /) -> None: ...

class Cuda(_Kernels):
    def __init__(self, stream: int, /) -> None: ...
    def describe(
        self, frames: Sequence[_Frame], width: int, height: int, fields: _Fields, table: _Tensor, geometry: _Tensor, /
    ) -> None: ...
    def preprocess(self, table: _Tensor, input: _Tensor, /) -> None: ...
    def epilogue(
        self,
        values: _Tensor,
        bias: _Tensor,
        before: tuple[int, float],
        residual: _Tensor | None,
        after: tuple[int, float],
        /,
    ) -> None: ...

class Network:
    """See csrc/include/yolort/network.h. `weights` are the bytes that the operations' filters point into."""

    element_bytes: int
    methods: list[str]
    def __init__(
        self,
        operations: list[dict[str, Any]],
        weights: bytes,
        arena: int,
        image: int,
        heads: list[int],
        instruction_set: str,
        sixteen_bit: bool,
        threads: int,
        /,
    ) -> None: ...

class Runner:
    def __init__(self, network: Network, threads: int, /) -> None: ...
    def run(
        self, image: np.ndarray, heads: Sequence[np.ndarray], arena: np.ndarray | None = None, timed: bool = False
    ) -> list[float]: ...

def instruction_sets() -> list[str]: ...
def to_bgr(frame: _Frame, /) -> np.ndarray: ...
def placement(
    frame_width: int, frame_height: int, width: int, height: int, fields: _Fields, /
) -> tuple[int, int, int, int]: ...
def region_loss_workspace(batch: int, boxes: int, truth_count: int, /) -> int: ...
def warp(
    rgb: np.ndarray, scale: Sequence[float], offset: Sequence[float], size: Sequence[int], fill: int, /
) -> np.ndarray: ...
def recolour(rgb: np.ndarray, hue: float, saturation: float, exposure: float, /) -> np.ndarray: ...
def blend(first: np.ndarray, second: np.ndarray, share: float, /) -> np.ndarray: ...
