"""Opening a Network on the CPU kernels. It needs neither ONNX nor torch."""

import functools
import math
import os
from dataclasses import replace

import numpy as np

from yolort import _C
from yolort.backends.cpu_kernels.fusion import FusedConvolution, for_kernels, fused
from yolort.backends.cpu_kernels.sparse import with_gates, with_regions, with_split_heads
from yolort.backends.views import View, schedule
from yolort.common.errors import YolortError
from yolort.core.heads import map_heads, tensors_of
from yolort.core.interfaces import BoundNetwork, HostNetwork
from yolort.core.network.network import Network
from yolort.core.network.operations import Convolution, Scale
from yolort.core.plan import Plan

_TITLES = {
    "avx2": "AVX2",
    "amd_avx2": "AVX2, for AMD's Zen 1 and 2",
    "avx2_vnni": "AVX2 with VNNI",
    "avx512": "AVX-512",
    "avx512_vnni": "AVX-512 with VNNI",
    "avx512_bf16": "AVX-512 with bf16",
    "amd_bf16": "AVX-512 with bf16, for AMD",
    "amx_bf16": "AMX",
}
UNSOUND = ValueError, TypeError, LookupError, AttributeError, ArithmeticError  # what packing a damaged network raises
_PLANS_KEPT = 64  # a square input of 640 pixels has 39 shapes


def instruction_set(precision: str) -> str | None:
    """The best that this processor has for a precision, up to any that YOLORT_MAX_ISA names.

    None where the kernels cannot run.
    """
    names = list(_TITLES)
    most = os.environ.get("YOLORT_MAX_ISA", "").lower() or names[-1]
    if most not in names:
        raise YolortError(f"YOLORT_MAX_ISA is {most!r}. Use one of {', '.join(names)}, or leave it out.")
    allowed = [name for name in names[: names.index(most) + 1] if precision == "bf16" or not is_bf16(name)]
    return next(filter(allowed.__contains__, reversed(_C.instruction_sets())), None)


def is_bf16(instructions: str) -> bool:
    """Whether 16 bits mean bf16 tensors on this instruction set. On the others they mean int16 products."""
    return instructions.endswith("bf16")


def title(instructions: str) -> str:
    return f"yolort's kernels ({_TITLES[instructions]})"


def _precision_on(instructions: str, wanted: str) -> str:
    """The one that is wanted, or the next more exact one that the kernels have."""
    if wanted == "bf16":
        return "bf16" if is_bf16(instructions) else "int16"
    return "int16" if wanted == "int16" else "fp32"


class PackedNetwork:
    """A network with its weights packed once, for input sizes from the first of `sizes` down to the last."""

    def __init__(
        self,
        network: Network,
        sizes: list[tuple[int, int]],
        instructions: str,
        precision: str,
        threads: int,
        has_prototypes: bool = False,
    ) -> None:
        network = for_kernels(network, sizes[0])
        shapes = network.shapes(sizes[0])
        channels = {tensor: shape.channels for tensor, shape in shapes.items()}
        gated = with_gates(fused(network, sizes))
        gated = with_regions(gated) if has_prototypes else gated
        self.steps, self._buffers, self.heads = schedule(gated, channels, _C.CHANNEL_BLOCK)
        for index, step in enumerate(self.steps):
            if isinstance(operation := step.operation, FusedConvolution) and operation.gate >= 0:
                self.steps[index] = step._replace(
                    operation=replace(operation, gate=self._buffers.index(operation.gate))
                )
        self.outputs = sorted(view.buffer for view in tensors_of(self.heads))
        storages = {0: "image"} | dict.fromkeys(self.outputs, "output")
        buffers = [(storages.get(number, "arena"), channels[tensor]) for number, tensor in enumerate(self._buffers)]
        grids = [shapes[tensor][1:] for tensor in self._buffers]
        self.kernels = _C.Network(self.steps, buffers, grids, instructions, precision != "fp32", threads)
        self.plan = functools.lru_cache(_PLANS_KEPT)(
            functools.partial(_plan, _without_weights(network), self._buffers, self.kernels)
        )


def _without_weights(network: Network) -> Network:
    """It still gives the shapes, and lets go of the memory of weights that have been packed."""
    operations = dict(network.operations)
    for output, operation in operations.items():
        if isinstance(operation, Convolution | Scale):
            nothing = np.broadcast_to(np.float32(0), operation.weights.shape)
            operations[output] = replace(operation, weights=nothing, bias=operation.bias.copy())
    return replace(network, operations=operations)


def _plan(
    network: Network, buffers: list[int], kernels: _C.Network, size: tuple[int, int]
) -> tuple[_C.MemoryPlan, list[tuple[int, int, int]]]:
    """The memory plan for an input's width and height, and each buffer's shape."""
    shapes = network.shapes(size)
    return _C.MemoryPlan(kernels, [shapes[tensor][1:] for tensor in buffers]), [shapes[tensor] for tensor in buffers]


class _Lane:
    """The image and the heads of one frame. Every smaller input uses the start of the largest one's memory."""

    def __init__(self, packed: PackedNetwork, largest: tuple[int, int], runner: _C.Runner) -> None:
        self._plan = packed.plan  # and not `packed` itself, whose steps hold the weights
        self._heads = packed.heads
        self._outputs = packed.outputs
        self._runner = runner
        _, shapes = packed.plan(largest)
        self._memory = {buffer: np.zeros(math.prod(shapes[buffer]), np.float32) for buffer in (0, *packed.outputs)}

    def bind(self, size: tuple[int, int]) -> BoundNetwork:
        plan, shapes = self._plan(size)
        flat = {buffer: memory[: math.prod(shapes[buffer])] for buffer, memory in self._memory.items()}

        def channels_last(view: View) -> np.ndarray:
            channels, rows, columns = shapes[view.buffer]
            return flat[view.buffer].reshape(1, rows, columns, channels).transpose(0, 3, 1, 2)

        run = functools.partial(self._runner.run, plan, flat[0], [flat[buffer] for buffer in self._outputs])
        heads = map_heads(channels_last, self._heads)
        return BoundNetwork(flat[0].reshape(1, *shapes[0]), heads, run, run, self._runner.preprocess)


def pack(plan: Plan, instructions: str, threads: int) -> PackedNetwork:
    info = plan.info
    sizes = [info.spec.size, (info.stride, info.stride)] if info.stride else [info.spec.size]
    assert plan.network
    try:
        network = with_split_heads(plan.network, info.spec)
        packed = PackedNetwork(
            network, sizes, instructions, _precision_on(instructions, info.precision), threads, info.spec.has_masks
        )
        _, shapes = packed.plan(info.spec.size)
        for head, (channels, *grid) in zip(packed.heads, info.head_shapes, strict=True):
            parts = [shapes[view.buffer] for view in tensors_of([head])]
            if sum(part[0] for part in parts) != channels or any(list(part[1:]) != grid for part in parts):
                raise ValueError("its heads are not those that the plan describes")
    except UNSOUND as error:
        cause = str(error).partition("\n")[0]
        raise plan.cannot_run(f"its network cannot be loaded on yolort's kernels ({cause})") from error
    return packed


def open_network(plan: Plan, instructions: str, threads: int) -> HostNetwork:
    """With a batch above 1, the threads are shared among that many frames, for higher throughput and latency."""
    size = plan.info.spec.size
    count = min(plan.info.batch, threads)
    try:
        packed = pack(plan, instructions, threads)
        runners = [_C.Runner(packed.plan(size)[0], (threads + index) // count) for index in range(count)]
        if count == 1 and threads > 1:
            runners *= 2  # a second lane's network runs while the first lane decodes
        lanes = [_Lane(packed, size, runner).bind for runner in runners]
    except MemoryError as error:
        raise YolortError(
            f"{plan.path}: there is too little free memory for it. Free some, or use a smaller --size."
        ) from error
    except RuntimeError as error:
        raise YolortError(
            f"{plan.path}: its {threads} threads cannot be started ({error}). Use fewer threads."
        ) from error
    return HostNetwork(title(instructions), _precision_on(instructions, plan.info.precision), lanes, plan.info.stride)
