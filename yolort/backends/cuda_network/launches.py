"""The launches of a Network on a GPU, and the branches that may run side by side.

cuDNN reads and writes only whole tensors. So a launch writes its result to every place that needs it: into a
concatenation, and as a dense copy of any part that cuDNN reads later.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from yolort import _C
from yolort.backends.views import Copy, Step, View, schedule
from yolort.core.heads import tensors_of
from yolort.core.network import operations as ops
from yolort.core.network.network import Network

IMAGE = View(0, 0, 3)
PADDED_IMAGE = View(0, 0, _C.INTERLEAVED_CHANNELS)  # with zeros
TRUNK = 0


def with_padded_outputs(network: Network) -> Network:
    """Its last convolutions with whole packs of channels, as tensor cores want: 256 for YOLOv3's 255."""
    read = {tensor for operation in network.operations.values() for tensor in operation.inputs}
    operations: dict[int, ops.Operation] = {}
    for tensor, operation in network.operations.items():
        is_last = tensor not in read and len(operation.inputs) == 1
        if is_last and isinstance(operation, ops.Convolution) and operation.groups == 1:
            extra = 0, -len(operation.bias) % _C.PACK
            weights = np.pad(operation.weights, [extra, (0, 0), (0, 0), (0, 0)])
            padded = max(network.operations) + tensor
            operations[padded] = replace(operation, weights=weights, bias=np.pad(operation.bias, extra))
            operation = ops.Select((padded,), tuple(range(len(operation.bias))))
        operations[tensor] = operation
    return replace(network, operations=operations)


@dataclass(eq=False)
class Launch:
    """An output comes with the first channel that it takes of the result. The first output takes them all."""

    operation: ops.Operation
    inputs: list[View]
    outputs: list[tuple[View, int]]
    layer: str | None = None  # the kind of yolort's own layer that computes it. Otherwise torch does
    branch: int = TRUNK
    last_use_of: list[int] = field(default_factory=list)  # buffers

    @property
    def buffers(self) -> set[int]:
        return {view.buffer for view in self.inputs} | {view.buffer for view, _ in self.outputs}


class Launches:
    """`own_layer` gives a step's `Launch.layer`, from the step and the shapes of the buffers."""

    def __init__(
        self, network: Network, size: tuple[int, int], own_layer: Callable[[Step, list[ops.Shape]], str | None]
    ) -> None:
        shapes = network.shapes(size)
        steps, buffers, self.heads = schedule(network, {tensor: shape[0] for tensor, shape in shapes.items()}, 1)
        self.shapes = [shapes[tensor] for tensor in buffers]
        self.shapes[IMAGE.buffer] = self.shapes[IMAGE.buffer]._replace(channels=PADDED_IMAGE.channels)
        self.in_order: list[Launch] = []
        self._writers: dict[int, list[Launch]] = defaultdict(list)  # by buffer
        dense = functools.cache(self._dense)
        for operation, inputs, output in steps:
            if isinstance(operation, Copy):
                self._copy(inputs[0], output)
                continue
            if isinstance(operation, ops.Convolution) and inputs[0] == IMAGE and operation.groups == 1:
                inputs[0] = PADDED_IMAGE
            layer = own_layer(Step(operation, inputs, output), self.shapes)
            if not layer and isinstance(operation, ops.Convolution | ops.Pool):
                inputs[0] = dense(inputs[0])
            self._add(Launch(operation, inputs, [(output, 0)], layer))
        self._find_branches()
        self._start_branches_early()
        self._find_last_uses()

    def is_whole(self, view: View) -> bool:
        return view.channels == self.shapes[view.buffer].channels

    def _add(self, launch: Launch) -> None:
        self.in_order.append(launch)
        self._writers[launch.outputs[0][0].buffer].append(launch)

    def _dense(self, view: View) -> View:
        """The view itself, or a copy that has a buffer of its own."""
        if self.is_whole(view):
            return view
        self.shapes.append(self.shapes[view.buffer]._replace(channels=view.channels))
        copy = View(len(self.shapes) - 1, 0, view.channels)
        self._copy(view, copy)
        return copy

    def _copy(self, source: View, target: View) -> None:
        """If one launch wrote all of the source, it writes the copy too."""
        for launch in self._writers[source.buffer]:
            written = launch.outputs[0][0]
            first = source.first - written.first
            if 0 <= first <= written.channels - source.channels and len(launch.outputs) < _C.MAX_EPILOGUE_OUTPUTS:
                return launch.outputs.append((target, first))
        return self._add(Launch(Copy(()), [source], [(target, 0)]))

    def _find_branches(self) -> None:
        """A branch is the launches that lead to one output of the network only. The rest are the trunk."""
        leads_to: dict[int, set[int]] = defaultdict(set)  # by buffer
        for branch, view in enumerate(tensors_of(self.heads), TRUNK + 1):
            leads_to[view.buffer].add(branch)
        for launch in self.in_order[::-1]:
            branches = set().union(*(leads_to[view.buffer] for view, _ in launch.outputs))
            if not branches:  # it fills a part of a concatenation that nothing reads
                self.in_order.remove(launch)
                continue
            launch.branch = min(branches) if len(branches) == 1 else TRUNK
            for buffer in launch.buffers:
                leads_to[buffer] |= branches

    def _start_branches_early(self) -> None:
        """Move each launch of a branch up, to just after the last launch of the trunk that it must wait for."""
        written: dict[int, int] = defaultdict(int)  # by buffer: how many launches of the trunk come before it is ready
        place = {}
        trunk = 0
        for launch in self.in_order:
            trunk += launch.branch == TRUNK
            after = trunk if launch.branch == TRUNK else max(written[buffer] for buffer in launch.buffers)
            place[launch] = after, launch.branch
            for view, _ in launch.outputs:
                written[view.buffer] = after
        self.in_order.sort(key=place.__getitem__)

    def _find_last_uses(self) -> None:
        """A buffer that two streams use is kept to the end, since torch would hand it out again too early."""
        users: dict[int, list[Launch]] = defaultdict(list)
        for launch in self.in_order:
            for buffer in launch.buffers:
                users[buffer].append(launch)
        for buffer in users.keys() - {view.buffer for view in tensors_of(self.heads)}:
            if len({launch.branch for launch in users[buffer]}) == 1:
                users[buffer][-1].last_use_of.append(buffer)
