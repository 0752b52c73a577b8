"""A Network as a torch module, so that an imported detector can be trained. It has no batch norm."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolort.core.heads import tensors_of
from yolort.core.network import operations as ops
from yolort.core.network.network import IMAGE, Network
from yolort.graph.in_torch.network import activated, attended, pooled

_BIAS_RATE = 0.3


class _Convolution(nn.Conv2d):
    def __init__(self, operation: ops.Convolution) -> None:
        window = operation.window
        is_even = (window.top, window.left) == (window.bottom, window.right)
        outputs, inputs, rows, columns = operation.weights.shape
        padding = (window.top, window.left) if is_even else (0, 0)
        super().__init__(
            inputs * operation.groups,
            outputs,
            (rows, columns),
            window.stride,
            padding,
            window.dilation,
            operation.groups,
            device="meta",
        )
        self.weight = nn.Parameter(torch.tensor(operation.weights))
        self.bias = nn.Parameter(torch.tensor(operation.bias))
        self._uneven_padding = None if is_even else (window.left, window.right, window.top, window.bottom)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(functional.pad(input, self._uneven_padding) if self._uneven_padding else input)


class _Scale(nn.Module):
    """It is not trained."""

    weight: Tensor
    bias: Tensor

    def __init__(self, operation: ops.Scale) -> None:
        super().__init__()
        self.register_buffer("weight", torch.tensor(operation.weights))
        self.register_buffer("bias", torch.tensor(operation.bias))

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.weight[:, None, None] + self.bias[:, None, None]).to(x.dtype)


class NetworkModule(nn.Module):
    """Each of the network's heads must be one tensor.

    Args:
        rates: by a convolution's name in `layers`, its weights' share of the learning rate.
    """

    def __init__(self, network: Network, rates: Mapping[str, float]) -> None:
        super().__init__()
        self.structure = network  # its own weights no longer count
        self._rates = rates
        self.layers = nn.ModuleDict()
        for output, operation in network.operations.items():
            if isinstance(operation, ops.Convolution):
                self.layers[str(output)] = _Convolution(operation)
            elif isinstance(operation, ops.Scale):
                self.layers[str(output)] = _Scale(operation)
        readers = {tensor: output for output, one in network.operations.items() for tensor in one.inputs}
        self._last_reader = {tensor: output for tensor, output in readers.items() if tensor not in network.heads}

    def forward(self, images: Tensor) -> list[Tensor]:
        tensors = {IMAGE: images}
        for output, operation in self.structure.operations.items():
            tensors[output] = self._compute(str(output), operation, [tensors[one] for one in operation.inputs])
            for tensor in set(operation.inputs):
                if self._last_reader.get(tensor) == output:
                    del tensors[tensor]
        return [tensors[head] for head in tensors_of(self.structure.heads)]

    def _compute(self, name: str, operation: ops.Operation, inputs: list[Tensor]) -> Tensor:
        x = inputs[0]
        match operation:
            case ops.Convolution():
                x = activated(self.layers[name](x), operation.activation)
                return activated(x + inputs[1], operation.after) if inputs[1:] else x
            case ops.Scale():
                return activated(self.layers[name](x), operation.activation)
            case ops.Pool() | ops.GlobalPool():
                return pooled(operation, x)
            case ops.Upsample():
                return functional.interpolate(x, scale_factor=operation.factor)
            case ops.Add():
                return activated(x + inputs[1], operation.activation)
            case ops.Multiply():
                return x * inputs[1]
            case ops.Concat():
                return torch.cat(inputs, 1)
            case ops.Select(channels=channels):
                return x[:, channels[0] : channels[-1] + 1] if operation.is_slice else x[:, list(channels)]
            case ops.Reorg():
                shape = ops.Shape(*x.shape[1:])
                view, order = operation.permutation(shape)
                moved = x.reshape(view).permute(order).reshape(-1, *operation.output_shape(shape))
                return moved.contiguous(memory_format=torch.channels_last)
        assert isinstance(operation, ops.Attention)
        return attended(operation, inputs)

    def to_network(self) -> Network:
        """With a copy of the weights as they are now."""
        operations = dict(self.structure.operations)
        for name, layer in self.layers.items():
            weights, bias = (one.float().numpy(force=True).copy() for one in (layer.weight, layer.bias))  # type: ignore[operator]
            operations[int(name)] = replace(operations[int(name)], weights=weights, bias=bias)  # type: ignore[call-arg]
        return replace(self.structure, operations=operations)

    def backbone_parameters(self) -> list[nn.Parameter]:
        """Those before the first upsampling, which starts the neck."""
        before = itertools.takewhile(
            lambda item: not isinstance(item[1], ops.Upsample), self.structure.operations.items()
        )
        names = [str(output) for output, _ in before if str(output) in self.layers]
        return [parameter for name in names for parameter in self.layers[name].parameters()]

    def rate_shares(self) -> dict[nn.Parameter, float]:
        """Each parameter's share of the learning rate."""
        return {
            parameter: self._rates[name] if parameter.ndim > 1 else _BIAS_RATE
            for name, layer in self.layers.items()
            for parameter in layer.parameters()
        }
