"""The operations of a Network. Each owns its weights, and knows channels and strides, but no height or width."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

ActivationKind: TypeAlias = Literal[
    "linear", "leaky", "logistic", "relu6", "swish", "mish", "hard_sigmoid", "hard_swish"
]
ReorgOrder: TypeAlias = Literal["space_to_depth", "depth_to_space", "darknet"]


class Shape(NamedTuple):
    channels: int
    rows: int
    columns: int


class Activation(NamedTuple):
    kind: ActivationKind = "linear"
    slope: float = 0.0  # from 0 to 1: of "leaky" below zero, where 0 makes it a ReLU; and of "hard_sigmoid" at zero


LINEAR = Activation()


class Window(NamedTuple):
    """A sliding window, and the padding on each side of its input."""

    rows: int = 1
    columns: int = 1
    stride: int = 1
    dilation: int = 1
    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0

    def output_shape(self, channels: int, source: Shape) -> Shape:
        rows = source.rows + self.top + self.bottom - (self.rows - 1) * self.dilation
        columns = source.columns + self.left + self.right - (self.columns - 1) * self.dilation
        return Shape(channels, (rows - 1) // self.stride + 1, (columns - 1) // self.stride + 1)


@dataclass(frozen=True, eq=False)
class Operation:
    inputs: tuple[int, ...]  # the numbers of tensors

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        """Raises ValueError where the inputs' shapes do not fit the operation."""
        return source


@dataclass(frozen=True, eq=False)
class Convolution(Operation):
    """after(activation(convolution + bias) + residual). The residual is an optional second input."""

    weights: np.ndarray = field(repr=False)  # [outputs, inputs / groups, rows, columns]
    bias: np.ndarray = field(repr=False)
    window: Window
    groups: int = 1
    activation: Activation = LINEAR
    after: Activation = LINEAR

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        return self.window.output_shape(len(self.weights), source)


@dataclass(frozen=True, eq=False)
class Pool(Operation):
    """The largest value under each window, or the mean. Padding counts only in a mean with `counts_padding`."""

    window: Window
    average: bool = False
    counts_padding: bool = False

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        return self.window.output_shape(source.channels, source)


@dataclass(frozen=True, eq=False)
class GlobalPool(Operation):
    """Each channel's mean, or its largest value."""

    average: bool

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        return Shape(source.channels, 1, 1)


@dataclass(frozen=True, eq=False)
class Upsample(Operation):
    """Repeats each pixel `factor` times each way."""

    factor: int

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        return Shape(source.channels, source.rows * self.factor, source.columns * self.factor)


@dataclass(frozen=True, eq=False)
class Add(Operation):
    activation: Activation = LINEAR


@dataclass(frozen=True, eq=False)
class Multiply(Operation):
    """The first input times a gate, which may have one pixel for all pixels, or one channel for all channels."""


@dataclass(frozen=True, eq=False)
class Scale(Operation):
    """activation(input * weights + bias), with one weight and one bias a channel."""

    weights: np.ndarray = field(repr=False)
    bias: np.ndarray = field(repr=False)
    activation: Activation = LINEAR


@dataclass(frozen=True, eq=False)
class Concat(Operation):
    """Joins its inputs' channels."""

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        if any(other[1:] != source[1:] for other in others):
            raise ValueError("tensors of different grids are concatenated")
        return source._replace(channels=source.channels + sum(other.channels for other in others))


@dataclass(frozen=True, eq=False)
class Select(Operation):
    """Takes some channels: a slice, or a shuffle."""

    channels: tuple[int, ...]

    @property
    def is_slice(self) -> bool:
        return self.channels == tuple(range(self.channels[0], self.channels[0] + len(self.channels)))

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        return source._replace(channels=len(self.channels))


@dataclass(frozen=True, eq=False)
class Reorg(Operation):
    """Moves blocks of `factor` by `factor` pixels into the channels, or back. Darknet's [reorg] has its own order."""

    order: ReorgOrder
    factor: int

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        channels, rows, columns = source
        if self.order == "depth_to_space":
            return Shape(channels // self.factor**2, rows * self.factor, columns * self.factor)
        return Shape(channels * self.factor**2, rows // self.factor, columns // self.factor)

    def permutation(self, source: Shape) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape to view a channels-first batch as, and the order of its axes that gives the output."""
        channels, rows, columns = source
        side = self.factor
        if self.order == "depth_to_space":
            return (-1, side, side, channels // side**2, rows, columns), (0, 3, 4, 1, 5, 2)
        if self.order == "darknet":
            return (-1, channels // side**2, rows, side, columns, side), (0, 3, 5, 1, 2, 4)
        return (-1, channels, rows // side, side, columns // side, side), (0, 3, 5, 1, 2, 4)


@dataclass(frozen=True, eq=False)
class Attention(Operation):
    """softmax(scale * queries . keys) . values, from those three inputs, with each pixel as a token.

    Each head has an equal run of each input's channels. The pixels, row by row, are cut into `areas` equal runs, and
    a pixel attends only to its own run.
    """

    heads: int
    areas: int
    scale: float

    def output_shape(self, source: Shape, *others: Shape) -> Shape:
        return others[1]


OPERATIONS = Convolution, Pool, GlobalPool, Upsample, Add, Multiply, Scale, Concat, Select, Reorg, Attention
