"""The compiled kernels. Tensors are NumPy arrays or torch tensors; a wrong type, shape or stride raises an error.

A head is one tensor, or for decode and NMS also a dict of its branches. csrc/include/yolort gives each op's contract.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

_Tensor: TypeAlias = Any
_Spec: TypeAlias = Any  # yolort.core.heads.HeadFields
_Fields: TypeAlias = Any  # yolort.core.preprocessing.PreprocessFields
_Grid: TypeAlias = tuple[int, int]  # rows and columns
_Frame: TypeAlias = tuple[str, Sequence[_Tensor], tuple[float, float], bool]

CUDA_VERSION: str  # empty in a build without CUDA, which has no class Cuda
CUDA_ARCHITECTURES: str
FRAME_BYTES: int
RECORD_WORDS: int
SETTINGS_WORDS: int
GEOMETRY_WORDS: int
INTERLEAVED_CHANNELS: int
CHANNEL_BLOCK: int
MAX_HEADS: int
MAX_ANCHORS: int
MAX_BINS: int
MAX_EPILOGUE_OUTPUTS: int
MAX_LAYER_ELEMENTS: int
MAX_LAYER_DEPTH: int
PACK: int
WEIGHT_BLOCK: int
HEAD_LAYOUTS: dict[str, dict[str, Any]]
SETTINGS: np.dtype[np.void]
GEOMETRY: np.dtype[np.void]
LOSS_PARAMS: np.dtype[np.void]
ALIGNED_LOSS_PARAMS: np.dtype[np.void]
ENGINE_MASK_BYTES: int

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
        indices: _Tensor,
        /,
    ) -> None: ...
    def gather(
        self, heads: Sequence[_Tensor], spec: _Spec, indices: _Tensor, geometry: _Tensor, rows: _Tensor, /
    ) -> None: ...
    def masks(
        self,
        prototypes: _Tensor,
        input_size: tuple[int, int],
        coefficients: _Tensor,
        boxes: _Tensor,
        counts: _Tensor,
        geometry: _Tensor,
        bits: _Tensor,
        offsets: _Tensor,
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
    aligned_loss = region_loss

class Cpu(_Kernels):
    def __init__(self, threads: int, /) -> None: ...
    def preprocess(self, frames: Sequence[_Frame], fields: _Fields, input: _Tensor, geometry: _Tensor, /) -> None: ...

class Cuda(_Kernels):
    def __init__(self, stream: int, /) -> None: ...
    def describe(
        self, frames: Sequence[_Frame], width: int, height: int, fields: _Fields, table: _Tensor, geometry: _Tensor, /
    ) -> None: ...
    def preprocess(self, table: _Tensor, input: _Tensor, /) -> None: ...
    # An epilogue is a yolort.backends.cuda_network.layers.Epilogue.
    def epilogue(self, values: _Tensor, epilogue: Any, /) -> None: ...
    def window_layer(
        self, kind: str, window: Any, input: _Tensor, weights: _Tensor | None, epilogue: Any, /
    ) -> None: ...
    def tensor_core_multiprocessors(self) -> int: ...

class Network:
    """See csrc/include/yolort/network.h. A buffer is "arena", "image" or "output", with its channels."""

    element_bytes: int
    methods: list[str]
    def __init__(
        self,
        steps: list[Any],  # yolort.backends.views.Step
        buffers: Sequence[tuple[str, int]],
        usual_grids: Sequence[_Grid],
        instruction_set: str,
        sixteen_bit: bool,
        threads: int,
        /,
    ) -> None: ...

class MemoryPlan:
    arena_bytes: int
    def __init__(self, network: Network, grids: Sequence[_Grid], /) -> None: ...

class Runner:
    def __init__(self, plan: MemoryPlan, threads: int, /) -> None: ...
    def preprocess(self, frames: Sequence[_Frame], fields: _Fields, input: _Tensor, geometry: _Tensor, /) -> None: ...
    def run(
        self,
        plan: MemoryPlan,
        image: np.ndarray,
        outputs: Sequence[np.ndarray],
        threshold: float = ...,
        regions: Callable[[], Sequence[Sequence[float]]] | None = None,
        arena: np.ndarray | None = None,
        timed: bool = False,
    ) -> list[float]: ...

def instruction_sets() -> list[str]: ...
def to_bgr(frame: _Frame, /) -> np.ndarray: ...
def paint(frame: _Frame, colour: Sequence[int], left: int, top: int, coverage: np.ndarray, /) -> None: ...
def stroke(frame: _Frame, colour: Sequence[int], lines: Sequence[Sequence[float]], thickness: float, /) -> None: ...
def rows_read(frame_width: int, frame_height: int, width: int, height: int, fields: _Fields, /) -> np.ndarray: ...
def placement(
    frame_width: int, frame_height: int, width: int, height: int, fields: _Fields, /
) -> tuple[int, int, int, int]: ...
def region_loss_workspace(batch: int, boxes: int, truth_count: int, /) -> int: ...
def aligned_loss_workspace(batch: int, boxes: int, truth_count: int, /) -> int: ...
def outline(mask: np.ndarray, /) -> np.ndarray: ...
def warp(
    rgb: np.ndarray, scale: Sequence[float], offset: Sequence[float], size: Sequence[int], fill: int, /
) -> np.ndarray: ...
def recolour(rgb: np.ndarray, hue: float, saturation: float, exposure: float, /) -> np.ndarray: ...
def blend(first: np.ndarray, second: np.ndarray, share: float, /) -> np.ndarray: ...
