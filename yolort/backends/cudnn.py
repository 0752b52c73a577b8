"""The cuda backend's network: cuDNN convolutions, channels-last, each followed by one fused epilogue.

cuDNN reads and writes only whole tensors. So the epilogue writes its result to every place that needs it: into a
concatenation, and as a dense copy of any part that a later convolution reads.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from yolort import _C
from yolort.backends.cuda_graph.engine import BoundStep
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.backends.views import Copy, View, schedule
from yolort.core.heads import HeadTensors, map_heads, tensors_of
from yolort.core.network import operations as ops
from yolort.core.network.network import Network
from yolort.core.plan import Plan, PlanInfo
from yolort.graph.in_torch import windows
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.in_torch.network import attended, pooled
from yolort.graph.in_torch.operators import OPERATORS
from yolort.graph.lowering import UnsupportedError, lower
from yolort.graph.network_to_onnx import window_attributes
from yolort.ops.device import KernelDevice, readable

_IMAGE = View(0, 0, 3)  # of a buffer that is padded with zeros to `_C.INTERLEAVED_CHANNELS`


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def _without_autocast(device: KernelDevice, run: Callable[[], Any]) -> BoundStep:
    """The caller's would change the precision."""
    return BoundStep(torch.autocast(device.torch_device.type, enabled=False)(run))


def open_network(plan: Plan, device: KernelDevice) -> "LoweredNetwork | InterpretedNetwork":
    model = onnx.load_model_from_string(plan.payload)
    if plan.info.precision != "bf16":  # which the epilogue lacks
        with contextlib.suppress(UnsupportedError):
            return LoweredNetwork(lower(model).with_branches(plan.info.spec), plan.info, device)
    return InterpretedNetwork(model, plan.info.batch, device)


@dataclass
class _Launch:
    """A step with its weights on the device. An output comes with the first channel that it takes of the result."""

    operation: ops.Operation
    inputs: list[View]
    outputs: list[tuple[View, int]]
    weights: Any = None
    bias: Any = None
    last_use_of: list[int] = field(default_factory=list)  # buffers


class LoweredNetwork:
    executor = "cuDNN"
    interleaved = True

    def __init__(self, network: Network, info: PlanInfo, device: KernelDevice) -> None:
        shapes = network.shapes(info.spec.size)
        steps, buffers, self._heads = schedule(network, {tensor: shape[0] for tensor, shape in shapes.items()}, 1)
        self._shapes = [shapes[tensor] for tensor in buffers]
        self._device = device
        self._batch = info.batch
        self._dtype = torch.float16 if info.is_half else torch.float32
        self._launches: list[_Launch] = []
        self._writers: dict[int, list[_Launch]] = defaultdict(list)  # by buffer
        dense = functools.cache(self._dense)
        for operation, inputs, output in steps:
            if isinstance(operation, Copy):
                self._copy(inputs[0], output)
            elif isinstance(operation, ops.Convolution | ops.Pool) and not _takes_padded_image(operation, inputs[0]):
                self._add(_Launch(operation, [dense(inputs[0]), *inputs[1:]], [(output, 0)]))
            else:
                self._add(_Launch(operation, inputs, [(output, 0)]))
        last_uses = {view.buffer: launch for launch in self._launches for view in launch.inputs}
        for buffer in set(last_uses) - {view.buffer for view in tensors_of(self._heads)}:
            last_uses[buffer].last_use_of.append(buffer)

    def _is_whole(self, view: View) -> bool:
        return view.buffer != _IMAGE.buffer and view.channels == self._shapes[view.buffer].channels

    def _add(self, launch: _Launch) -> None:
        self._launches.append(launch)
        self._writers[launch.outputs[0][0].buffer].append(launch)
        operation = launch.operation
        if isinstance(operation, ops.Convolution | ops.Scale):
            weights = (
                operation.weights if isinstance(operation, ops.Convolution) else operation.weights.reshape(1, -1, 1, 1)
            )
            if _takes_padded_image(operation, launch.inputs[0]):
                launch.inputs[0] = View(0, 0, _C.INTERLEAVED_CHANNELS)
                weights = np.pad(weights, [(0, 0), (0, _C.INTERLEAVED_CHANNELS - 3), (0, 0), (0, 0)])
            launch.weights = _channels_last(self._device.upload(weights).to(self._dtype))
            launch.bias = self._device.upload(operation.bias)
        elif isinstance(operation, ops.Select):
            launch.weights = self._device.upload(np.array(operation.channels))

    def _dense(self, view: View) -> View:
        """The view itself, or a copy that has a buffer of its own."""
        if self._is_whole(view):
            return view
        self._shapes.append(self._shapes[view.buffer]._replace(channels=view.channels))
        copy = View(len(self._shapes) - 1, 0, view.channels)
        self._copy(view, copy)
        return copy

    def _copy(self, source: View, target: View) -> None:
        """If one launch wrote all of the source, it writes the copy too."""
        for launch in self._writers[source.buffer]:
            written = launch.outputs[0][0]
            first = source.first - written.first
            if 0 <= first <= written.channels - source.channels and len(launch.outputs) < _C.MAX_EPILOGUE_OUTPUTS:
                return launch.outputs.append((target, first))
        return self._add(_Launch(Copy(()), [source], [(target, 0)]))

    def bind(self, stream: CudaStream, tensors: Mapping[str, Tensor]) -> BoundStep:
        return _without_autocast(stream.device, functools.partial(self.run, tensors["images"], stream.device))

    def run(self, images: Tensor, device: KernelDevice) -> list[HeadTensors[Tensor]]:
        buffers = {_IMAGE.buffer: images}

        def tensor(view: View) -> Tensor:
            if view.buffer not in buffers:
                buffers[view.buffer] = device.empty((len(images), *self._shapes[view.buffer]), self._dtype, True)
            return buffers[view.buffer][:, view.first : view.first + view.channels]

        for launch in self._launches:
            operation = launch.operation
            inputs = list(map(tensor, launch.inputs))
            # cuDNN's search is repeated at every start, so the batch sizes in between take its heuristics' choice.
            result = _compute(launch, inputs, search=len(images) in (1, self._batch))
            if not isinstance(operation, ops.Add | ops.Upsample | ops.Reorg | Copy):  # whose results are views
                for view, _ in launch.outputs:
                    if self._is_whole(view) and view.channels == result.shape[1]:
                        buffers[view.buffer] = result = _channels_last(result)
                        break
            outputs = [(tensor(view), first) for view, first in launch.outputs]
            if isinstance(operation, ops.Convolution | ops.Add | ops.Scale):
                before, after = _activations(operation)
                with device.kernels() as kernels:
                    kernels.epilogue(result, launch.bias, before, (*inputs, None)[1], after, outputs)
            else:
                for output, first in outputs:
                    if output.data_ptr() != result.data_ptr():
                        part = result[:, first : first + output.shape[1]]
                        output.view(part.shape).copy_(part)
            for buffer in launch.last_use_of:
                del buffers[buffer]
        return map_heads(tensor, self._heads)

    def warmed(self) -> None:
        """cuDNN keeps what it has measured by itself."""


def _takes_padded_image(operation: ops.Operation, source: View) -> bool:
    return isinstance(operation, ops.Convolution) and source == _IMAGE and operation.groups == 1


def _activations(operation: ops.Convolution | ops.Add | ops.Scale) -> tuple[ops.Activation, ops.Activation]:
    """Those before and after the residual."""
    if isinstance(operation, ops.Add):
        return ops.LINEAR, operation.activation
    return operation.activation, operation.after if isinstance(operation, ops.Convolution) else ops.LINEAR


def _compute(launch: _Launch, inputs: list[Tensor], search: bool) -> Tensor:
    """The result before any epilogue. One that only moves values is a view, whose grid may have more axes."""
    x = inputs[0]
    batch, channels, rows, columns = x.shape
    match operation := launch.operation:
        case ops.Convolution():
            options = window_attributes(operation.window) | {"group": operation.groups}
            return _channels_last(windows.convolve(options, x, launch.weights, search=search))
        case ops.Pool() | ops.GlobalPool():
            return pooled(operation, x)
        case ops.Upsample(factor=factor):
            return x[:, :, :, None, :, None].expand(-1, -1, -1, factor, -1, factor)
        case ops.Multiply():
            return x * inputs[1]
        case ops.Scale():
            return _channels_last(x * launch.weights)
        case ops.Select():
            return x.permute(0, 2, 3, 1).index_select(3, launch.weights).permute(0, 3, 1, 2)
        case ops.Reorg():
            shape = ops.Shape(channels, rows, columns)
            view, order = operation.permutation(shape)
            moved = x.reshape(view).permute(order)
            return (
                moved if operation.order == "depth_to_space" else moved.reshape(batch, *operation.output_shape(shape))
            )
        case ops.Attention():
            return attended(operation, inputs)
    return x


class InterpretedNetwork:
    """A graph that does not lower, run node by node."""

    executor = "cuDNN, node by node"
    interleaved = False

    def __init__(self, model: onnx.ModelProto, batch: int, device: KernelDevice) -> None:
        self._interpreter = TorchInterpreter(model, device.torch_device)
        self._batch = batch
        constants = self._interpreter.constants
        for node in self._interpreter.nodes:
            if node.kind == "Conv" and node.inputs[1] in constants:
                constants[node.inputs[1]] = _channels_last(constants[node.inputs[1]])

    def bind(self, stream: CudaStream, tensors: Mapping[str, Tensor]) -> BoundStep:
        images = tensors["images"]
        operators = OPERATORS | {"Conv": functools.partial(windows.convolve, search=len(images) in (1, self._batch))}
        return _without_autocast(stream.device, lambda: readable(self._interpreter.run(images, operators)))

    def warmed(self) -> None:
        """cuDNN keeps what it has measured by itself."""
