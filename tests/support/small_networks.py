"""Small networks, written as ONNX and computed in float64 at once, and a guarded run of them on the CPU kernels."""

import itertools

import numpy as np
import torch
from torch.nn import functional

from yolort import _C
from yolort.backends.cpu_kernels.network import PackedNetwork
from yolort.core.heads import tensors_of
from yolort.graph.lowering import lower
from yolort.graph.writer import INPUT, GraphWriter, batched, empty_model

ACTIVATIONS = {
    "linear": (lambda write, x: x, lambda x: x),
    "leaky": (lambda write, x: write.LeakyRelu(x, alpha=0.1), lambda x: functional.leaky_relu(x, 0.1)),
    "relu": (lambda write, x: write.Relu(x), functional.relu),
    "relu6": (lambda write, x: write.Clip(x, 0.0, 6.0), functional.relu6),
    "logistic": (lambda write, x: write.Sigmoid(x), torch.sigmoid),
    "swish": (lambda write, x: write.Mul(x, write.Sigmoid(x)), functional.silu),
    "mish": (lambda write, x: write.Mish(x), functional.mish),
    "hard_swish": (lambda write, x: write.HardSwish(x), functional.hardswish),
    "hard_swish, spelled out": (lambda write, x: write.Mul(x, write.HardSigmoid(x, alpha=1 / 6)), functional.hardswish),
    "hard_sigmoid": (lambda write, x: write.HardSigmoid(x), lambda x: (0.2 * x + 0.5).clamp(0, 1)),
}
GUARD = 256  # bytes on each side of every buffer
POISON = 0xFF  # a NaN, in bf16 as in float32


class Net:
    """Each method takes and gives the names of tensors."""

    def __init__(self, rows, columns, seed=0):
        self.size = columns, rows
        self.model = empty_model(self.size)
        self.random = np.random.default_rng(seed)
        self.write = GraphWriter(self.model.graph, "t")
        self.image = np.random.default_rng(seed).random((3, rows, columns), np.float32)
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

    def average_pool(self, x, size, stride, pad, counts_padding):
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        name = self.write.AveragePool(x, count_include_pad=int(counts_padding), **window)
        return self.made(name, functional.avg_pool2d(self.values[x], size, stride, pad, False, counts_padding))

    def global_pool(self, x, average):
        name = self.write.GlobalAveragePool(x) if average else self.write.GlobalMaxPool(x)
        return self.made(name, (torch.mean if average else torch.amax)(self.values[x], (2, 3), keepdim=True))

    def multiply(self, a, b):
        return self.made(self.write.Mul(a, b), self.values[a] * self.values[b])

    def transposed(self, x, channels):
        inputs = self.values[x].shape[1]
        weight = (self.random.normal(size=(inputs, channels, 2, 2)) / np.sqrt(inputs)).astype(np.float32)
        bias = self.random.normal(size=channels).astype(np.float32)
        parameters = (torch.from_numpy(array).double() for array in (weight, bias))
        name = self.write.ConvTranspose(x, weight, bias, strides=[2, 2], kernel_shape=[2, 2])
        return self.made(name, functional.conv_transpose2d(self.values[x], *parameters, stride=2))

    def space_to_depth(self, x):
        value = torch.cat([self.values[x][..., row::2, column::2] for row in (0, 1) for column in (0, 1)], 1)
        return self.made(self.write.SpaceToDepth(x, blocksize=2), value)

    def attention(self, x, heads, key_width, value_width, areas=1, gain=1.0):
        """Written as ultralytics writes it: each head's queries, keys and values follow one another in one tensor."""
        write = self.write
        rows, columns = self.values[x].shape[2:]
        widths = [key_width, key_width, value_width]
        packed = self.conv(x, heads * sum(widths), 1, gain=gain)
        by_area = [areas, rows * columns // areas, heads, sum(widths)]
        tokens = write.Transpose(write.Reshape(packed, [1, heads * sum(widths), -1]), perm=[0, 2, 1])
        tokens = write.Transpose(write.Reshape(tokens, by_area), perm=[0, 2, 3, 1])
        ends = np.cumsum([0, *widths]).tolist()
        queries, keys, values = (write.Slice(tokens, [start], [end], [2]) for start, end in itertools.pairwise(ends))
        logits = write.Mul(write.MatMul(write.Transpose(queries, perm=[0, 1, 3, 2]), keys), key_width**-0.5)
        result = write.MatMul(values, write.Transpose(write.Softmax(logits, axis=-1), perm=[0, 1, 3, 2]))
        result = write.Reshape(write.Transpose(result, perm=[0, 3, 1, 2]), [1, rows, columns, -1])

        tokens = self.values[packed].flatten(2).mT.reshape(by_area).transpose(1, 2)
        queries, keys, values = tokens.split(widths, -1)
        value = (queries @ keys.mT * key_width**-0.5).softmax(-1) @ values
        value = value.transpose(1, 2).reshape(1, rows, columns, -1).permute(0, 3, 1, 2)
        return self.made(write.Transpose(result, perm=[0, 3, 1, 2]), value)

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
        """Sets `wanted`, channels-last, and `network`."""
        self.model.graph.output.extend(batched(head, self.values[head].shape[1:]) for head in heads)
        self.wanted = [self.values[head][0].permute(1, 2, 0).numpy() for head in heads]
        self.network = lower(self.model)
        return self

    def pack(self, instructions, precision, *smaller_sizes):
        return PackedNetwork(self.network, [self.size, *smaller_sizes], instructions, precision, 2)

    def run(self, packed, threads=1, threshold=-np.inf, regions=None):
        """Every buffer starts as NaN, so a value that is read before it is written spoils the heads."""
        plan, shapes = packed.plan(self.size)
        sizes = [plan.arena_bytes, *(4 * int(np.prod(shapes[buffer])) for buffer in (0, *packed.outputs))]
        blocks = [np.full(size + 2 * GUARD, POISON, np.uint8) for size in sizes]
        arena, *floats = (block[GUARD:-GUARD] for block in blocks)
        image, *outputs = (one.view(np.float32) for one in floats)
        image[:] = self.image.ravel()
        _C.Runner(plan, threads).run(plan, image, outputs, threshold, regions, arena)
        assert all((block[:GUARD] == POISON).all() and (block[-GUARD:] == POISON).all() for block in blocks)
        assert (image == self.image.ravel()).all()
        buffers = [view.buffer for view in tensors_of(packed.heads)]
        return [outputs[packed.outputs.index(buffer)].reshape(*shapes[buffer][1:], -1) for buffer in buffers]


def every_operation(rows, columns):
    """The sides are multiples of 4."""
    net = Net(rows, columns)
    x = net.conv(net.max_pool(net.conv(INPUT, 24, 3, activation="leaky"), 2, 2), 32, 3, activation="swish")
    half = net.slice(x, 16, 32)
    x = net.concat(x, net.add(net.conv(half, 16, 3, activation="hard_swish"), half))
    x = net.conv(net.shuffle(net.conv(x, 24, 3, groups=4, activation="mish"), 2), 32, 1)
    x = net.multiply(x, net.conv(net.global_pool(x, average=True), 32, 1, activation="hard_sigmoid"))
    small = net.conv(net.space_to_depth(x), 20, 1, activation="relu6")
    x = net.add(net.attention(x, 2, 8, 16, areas=4), net.depthwise(x, 7))
    x = net.concat(x, net.upsample(net.average_pool(small, 3, 1, 1, False), 2), net.transposed(small, 6))
    return net.finish(net.conv(net.depthwise(x, 3), 9, 1), net.activate(net.add(small, small), "logistic"))


def relative_error(found, wanted):
    """The largest error in any value, as a share of the tensor's largest value or of 1."""
    return float(np.abs(found - wanted).max() / np.abs(wanted).max(initial=1))
