"""Small networks, written as ONNX and computed in float64 at once, and a guarded run of them on the CPU kernels."""

import numpy as np
import torch
from torch.nn import functional

from yolort import _C
from yolort.backends.native.network import load_program
from yolort.backends.native.schedule import schedule
from yolort.graph.writer import INPUT, GraphWriter, batched, empty_model

ACTIVATIONS = {
    "linear": (lambda write, x: x, lambda x: x),
    "leaky": (lambda write, x: write.LeakyRelu(x, alpha=0.1), lambda x: functional.leaky_relu(x, 0.1)),
    "relu": (lambda write, x: write.Relu(x), functional.relu),
    "relu6": (lambda write, x: write.Clip(x, 0.0, 6.0), functional.relu6),
    "logistic": (lambda write, x: write.Sigmoid(x), torch.sigmoid),
    "swish": (lambda write, x: write.Mul(x, write.Sigmoid(x)), functional.silu),
    "mish": (lambda write, x: write.Mish(x), functional.mish),
}
GUARD = 256  # bytes on each side of every buffer
POISON = 0xFF  # a NaN, in bf16 as in float32


class Net:
    """Each method takes and gives the names of tensors."""

    def __init__(self, rows, columns, seed=0):
        self.model, self.random = empty_model((columns, rows)), np.random.default_rng(seed)
        self.write = GraphWriter(self.model.graph, "t")
        self.image = self.random.random((3, rows, columns), np.float32)
        self.values = {INPUT: torch.from_numpy(self.image[None]).double()}

    def made(self, name, value):
        self.values[name] = value
        return name

    def features(self, channels, gain=1.0):
        return self.conv(INPUT, channels, 1, gain=2 * gain)

    def conv(self, x, channels, size, stride=1, activation="linear", groups=1, dilation=1, pads=None, gain=1.0):
        window = (size, size) if isinstance(size, int) else size
        shape = channels, self.values[x].shape[1] // groups, *window
        weight = (gain * self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
        bias = self.random.normal(scale=0.3, size=channels).astype(np.float32)
        top, left, bottom, right = pads = pads or [dilation * (side // 2) for side in window] * 2
        name = self.write.Conv(x, weight, bias, strides=[stride] * 2, dilations=[dilation] * 2, group=groups, pads=pads)
        padded = functional.pad(self.values[x], (left, right, top, bottom))
        parameters = (torch.from_numpy(array).double() for array in (weight, bias))
        value = functional.conv2d(padded, *parameters, stride, 0, dilation, groups)
        return self.activate(self.made(name, value), activation)

    def depthwise(self, x, size, stride=1, activation="linear"):
        channels = self.values[x].shape[1]
        return self.conv(x, channels, size, stride, activation, groups=channels)

    def activate(self, x, activation):
        in_onnx, in_torch = ACTIVATIONS[activation]
        return self.made(in_onnx(self.write, x), in_torch(self.values[x]))

    def add(self, a, b):
        return self.made(self.write.Add(a, b), self.values[a] + self.values[b])

    def concat(self, *parts):
        return self.made(self.write.Concat(*parts, axis=1), torch.cat([self.values[part] for part in parts], 1))

    def slice(self, x, start, end):
        return self.made(self.write.Slice(x, [start], [end], [1]), self.values[x][:, start:end])

    def max_pool(self, x, size, stride, before=0, after=0):
        name = self.write.MaxPool(x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[before] * 2 + [after] * 2)
        padded = functional.pad(self.values[x], (before, after) * 2, value=-np.inf)
        return self.made(name, functional.max_pool2d(padded, size, stride))

    def upsample(self, x, scale):
        rule = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        name = self.write.Resize(x, "", [1.0, 1.0, scale, scale], **rule)
        return self.made(name, functional.interpolate(self.values[x], scale_factor=scale))

    def shuffle(self, x, groups):
        _, channels, rows, columns = self.values[x].shape
        split = self.write.Reshape(x, [-1, groups, channels // groups, rows, columns])
        name = self.write.Reshape(self.write.Transpose(split, perm=[0, 2, 1, 3, 4]), [-1, channels, rows, columns])
        return self.made(name, functional.channel_shuffle(self.values[x], groups))

    def finish(self, *heads):
        """Sets `wanted`, channels-last, and the program."""
        self.model.graph.output.extend(batched(head, self.values[head].shape[1:]) for head in heads)
        self.wanted = [self.values[head][0].permute(1, 2, 0).numpy() for head in heads]
        self.payload = self.model.SerializeToString()
        self.program = schedule(self.model, self.payload)
        return self

    def load(self, instructions, precision):
        sizes = self.image.size, [head.size for head in self.wanted]
        return load_program(self.program, self.payload, *sizes, instructions, precision, 2)

    def run(self, network, threads=1):
        """Every buffer starts as NaN, so a value that is read before it is written spoils the heads."""
        sizes = [self.program["arena"] * network.element_bytes, *(4 * one.size for one in (self.image, *self.wanted))]
        blocks = [np.full(size + 2 * GUARD, POISON, np.uint8) for size in sizes]
        arena, *floats = (block[GUARD:-GUARD] for block in blocks)
        image, *heads = (one.view(np.float32) for one in floats)
        image[:] = self.image.ravel()
        _C.Runner(network, threads).run(image, heads, arena)
        assert all((block[:GUARD] == POISON).all() and (block[-GUARD:] == POISON).all() for block in blocks)
        assert (image == self.image.ravel()).all()
        return [head.reshape(wanted.shape) for head, wanted in zip(heads, self.wanted, strict=True)]
