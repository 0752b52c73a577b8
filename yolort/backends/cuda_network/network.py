"""Runs a network on a GPU, channels-last: each step is one of yolort's own layers, or torch's and then an epilogue."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor

from yolort.backends.cuda_graph.engine import BoundStep
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.backends.cuda_network.launches import IMAGE, PADDED_IMAGE, TRUNK, Launch, Launches, with_padded_outputs
from yolort.backends.cuda_network.layers import Epilogue, own_layer, packed_weights, window_of
from yolort.backends.views import Copy, View
from yolort.core.heads import HeadTensors, map_heads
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


class _Parameters(NamedTuple):
    """An operation's, on the device."""

    weights: Any = None
    bias: Tensor | None = None


class LoweredNetwork:
    interleaved = True

    def __init__(self, network: Network, info: PlanInfo, device: KernelDevice) -> None:
        self._network = with_padded_outputs(network)
        self._info = info
        self._device = device
        self._dtype = torch.float16 if info.is_half else torch.float32
        with device.kernels() as kernels:
            self._multiprocessors = kernels.tensor_core_multiprocessors() if info.is_half else 0
        self.executor = "yolort's kernels and cuDNN" if self._multiprocessors else "cuDNN"
        self._launches: dict[int, Launches] = {}  # by batch size
        self._parameters: dict[tuple[ops.Operation, str | None], _Parameters] = {}  # also by `Launch.layer`

    def _planned(self, batch: int) -> Launches:
        if batch not in self._launches:
            choose = functools.partial(own_layer, batch=batch, multiprocessors=self._multiprocessors)
            launches = Launches(self._network, self._info.spec.size, choose)
            for launch in launches.in_order:
                if (launch.operation, launch.layer) not in self._parameters:
                    self._parameters[launch.operation, launch.layer] = self._upload(launch)
            self._launches[batch] = launches
        return self._launches[batch]

    def _upload(self, launch: Launch) -> _Parameters:
        match operation := launch.operation:
            case ops.Select():
                return _Parameters(self._device.upload(np.array(operation.channels)))
            case ops.Scale():
                weights = self._device.upload(operation.weights.reshape(1, -1, 1, 1)).to(self._dtype)
            case ops.Convolution():
                inputs = PADDED_IMAGE.channels - IMAGE.channels if launch.inputs[0] == PADDED_IMAGE else 0
                padded = np.pad(operation.weights, [(0, 0), (0, inputs), (0, 0), (0, 0)])
                weights = self._device.upload(padded).to(self._dtype)
                weights = packed_weights(launch.layer, weights) if launch.layer else _channels_last(weights)
            case _:
                return _Parameters()
        return _Parameters(weights, self._device.upload(operation.bias))

    def bind(self, stream: CudaStream, tensors: Mapping[str, Tensor]) -> BoundStep:
        return _without_autocast(stream.device, functools.partial(self.run, tensors["images"], stream))

    def run(self, images: Tensor, stream: CudaStream | None = None) -> list[HeadTensors[Tensor]]:
        """With a stream, the branches run beside the trunk."""
        launches = self._planned(len(images))
        # cuDNN's search is repeated at every start, so the batch sizes in between take its heuristics' choice.
        one_pass = _Pass(launches, images, self._device, search=len(images) in (1, self._info.batch))
        with stream.forks() if stream else contextlib.nullcontext() as fork:
            for branch, run in itertools.groupby(launches.in_order, lambda launch: launch.branch):
                with fork(branch) if fork and branch != TRUNK else contextlib.nullcontext():
                    for launch in run:
                        one_pass.launch(launch, self._parameters[launch.operation, launch.layer])
        return map_heads(one_pass.tensor, launches.heads)

    def warmed(self) -> None:
        """cuDNN keeps what it has measured by itself."""


class _Pass:
    """The buffers of one run. Each is allocated when it is first written, and freed after its last use."""

    def __init__(self, launches: Launches, images: Tensor, device: KernelDevice, search: bool) -> None:
        self._launches = launches
        self._images = images
        self._device = device
        self._search = search
        self._buffers = {IMAGE.buffer: images}

    def tensor(self, view: View) -> Tensor:
        if view.buffer not in self._buffers:
            shape = len(self._images), *self._launches.shapes[view.buffer]
            self._buffers[view.buffer] = self._device.empty(shape, self._images.dtype, channels_last=True)
        return self._buffers[view.buffer][:, view.first : view.first + view.channels]

    def launch(self, launch: Launch, parameters: _Parameters) -> None:
        operation = launch.operation
        inputs = list(map(self.tensor, launch.inputs))
        if launch.layer:
            window = window_of(operation)
            epilogue = self._epilogue(launch, parameters, inputs)
            with self._device.kernels() as kernels:
                kernels.window_layer(launch.layer, window, inputs[0], parameters.weights, epilogue)
        else:
            self._in_torch(launch, parameters, inputs)
        for buffer in launch.last_use_of:
            del self._buffers[buffer]

    def _epilogue(self, launch: Launch, parameters: _Parameters, inputs: list[Tensor]) -> Epilogue:
        before, after = _activations(launch.operation)
        outputs = [(self.tensor(view), first) for view, first in launch.outputs]
        return Epilogue(parameters.bias, before, inputs[1] if inputs[1:] else None, after, outputs)

    def _in_torch(self, launch: Launch, parameters: _Parameters, inputs: list[Tensor]) -> None:
        operation = launch.operation
        result = _compute(operation, inputs, parameters.weights, self._search)
        if not isinstance(operation, ops.Add | ops.Upsample | ops.Reorg | Copy):  # whose results are views
            for view, _ in launch.outputs:
                if self._launches.is_whole(view) and view.channels == result.shape[1]:
                    self._buffers[view.buffer] = result = _channels_last(result)
                    break
        if isinstance(operation, ops.Convolution | ops.Add | ops.Scale):
            epilogue = self._epilogue(launch, parameters, inputs)
            with self._device.kernels() as kernels:
                kernels.epilogue(result, epilogue)
            return
        for view, first in launch.outputs:
            output = self.tensor(view)
            if output.data_ptr() != result.data_ptr():
                part = result[:, first : first + view.channels]
                output.view(part.shape).copy_(part)


def _activations(operation: ops.Operation) -> tuple[ops.Activation, ops.Activation]:
    """Those before and after the residual."""
    match operation:
        case ops.Convolution():
            return operation.activation, operation.after
        case ops.Scale():
            return operation.activation, ops.LINEAR
        case ops.Add():
            return ops.LINEAR, operation.activation
    return ops.LINEAR, ops.LINEAR


def _compute(operation: ops.Operation, inputs: list[Tensor], weights: Tensor, search: bool) -> Tensor:
    """The result before any epilogue. One that only moves values is a view, whose grid may have more axes."""
    x = inputs[0]
    batch, channels, rows, columns = x.shape
    match operation:
        case ops.Convolution():
            options = window_attributes(operation.window) | {"group": operation.groups}
            return _channels_last(windows.convolve(options, x, weights, search=search))
        case ops.Pool() | ops.GlobalPool():
            return pooled(operation, x)
        case ops.Upsample(factor=factor):
            return x[:, :, :, None, :, None].expand(-1, -1, -1, factor, -1, factor)
        case ops.Multiply():
            return x * inputs[1]
        case ops.Scale():
            return _channels_last(x * weights)
        case ops.Select():
            return x.permute(0, 2, 3, 1).index_select(3, weights).permute(0, 3, 1, 2)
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
