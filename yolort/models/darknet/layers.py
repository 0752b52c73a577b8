"""Darknet's layers as torch modules, each made from its cfg section."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolort.core.network import operations
from yolort.models.darknet.cfg import Section

LEAKY_SLOPE = 0.1
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: functional.leaky_relu(x, LEAKY_SLOPE, inplace=True),
    "logistic": torch.sigmoid,
    "relu": torch.relu,
    "relu6": functional.relu6,
    "swish": functional.silu,
    "mish": functional.mish,
}
_WIDEST_WINDOW = 1024


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


class Layer(nn.Module):
    """Passes its input on, which is all that [dropout] and [cost] do here."""

    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__()
        self.section = section

    @staticmethod
    def references(section: Section) -> list[int]:
        """The layers that it reads: absolute, or below zero relative."""
        return [-1]

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def stored(self) -> list[Tensor]:
        """Its tensors, in the order of a .weights file."""
        return []

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0]

    def misfit(self, *inputs: Shape) -> Exception:
        listed = " and ".join(map(str, inputs))
        return self.section.error(f"cannot take {listed}. Check the cfg, and use an input size divisible by 32.")


def _activation(section: Section, default: str) -> str:
    name = section.text("activation", default)
    if name not in ACTIVATIONS:
        remedy = "Remove the comment" if "#" in name or ";" in name else f"Use one of {', '.join(ACTIVATIONS)}"
        raise section.error(
            f"is not supported (Darknet runs a name that it does not know as relu). {remedy}.", "activation"
        )
    return name


def _required(section: Section, key: str) -> list[int]:
    if not (values := section.numbers(key)):
        raise section.error("is missing. Name the layers to read.", key)
    return [int(value) for value in values]


def _strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1, most=_WIDEST_WINDOW)
    return section.integer("stride_y", stride, most=_WIDEST_WINDOW), section.integer(
        "stride_x", stride, most=_WIDEST_WINDOW
    )


class Weighted(Layer):
    """A convolution, then batch norm or a bias, then an activation."""

    def define(self, channels: int, filters: int, **geometry: object) -> None:
        normalised = self.section.flag("batch_normalize") or self.section.flag("cbn")
        self.conv = nn.Conv2d(channels, filters, bias=not normalised, **geometry)  # type: ignore[arg-type]
        self.norm = nn.BatchNorm2d(filters, eps=1e-5) if normalised else None
        self.activation = _activation(self.section, "logistic")

    def shape(self, *inputs: Shape) -> Shape:
        conv: Any = self.conv
        height, width = (
            (side + 2 * padding - dilation * (size - 1) - 1) // stride + 1
            for side, padding, dilation, size, stride in zip(
                inputs[0][1:], conv.padding, conv.dilation, conv.kernel_size, conv.stride, strict=True
            )
        )
        return Shape(conv.out_channels, height, width)

    def stored(self) -> list[Tensor]:
        norm = self.norm
        before = [norm.bias, norm.weight, norm.running_mean, norm.running_var] if norm else [self.conv.bias]
        return [tensor for tensor in (*before, self.conv.weight) if tensor is not None]

    def forward(self, *inputs: Tensor) -> Tensor:
        x = self.conv(inputs[0])
        return ACTIVATIONS[self.activation](self.norm(x) if self.norm else x)


class Convolution(Weighted):
    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        channels, filters, groups = inputs[0].channels, section.integer("filters", 1), section.integer("groups", 1)
        if channels % groups or filters % groups:
            raise section.error(f"does not divide {channels} channels and {filters} filters. Correct it.", "groups")
        size = section.integer("size", 1, most=64)
        dilation = section.integer("dilation", 1, most=_WIDEST_WINDOW) if size > 1 else 1
        padding = size // 2 if section.flag("pad") else section.integer("padding", 0, 0, _WIDEST_WINDOW)
        if dilation > 1 and 2 * padding != size - 1:
            raise section.error("is supported only with an odd size and pad=1. Correct the cfg.", "dilation")
        geometry = {"stride": _strides(section), "padding": padding * dilation, "dilation": dilation, "groups": groups}
        self.define(channels, filters, kernel_size=size, **geometry)


class Connected(Weighted):
    """A convolution as large as its input, which fixes the network's size."""

    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        self.define(inputs[0].channels, section.integer("output", 1), kernel_size=inputs[0][1:])

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[0][1:] != self.conv.kernel_size:
            raise self.section.error("fits only the cfg's own input size. Leave the size as it is.")
        return super().shape(*inputs)

    def stored(self) -> list[Tensor]:
        bias, *statistics, weight = super().stored()
        return [bias, weight, *statistics]


class Pool(Layer):
    """[maxpool] and [local_avgpool]. `padding` is the total, with the smaller half first; padded cells do not count."""

    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        self.strides = _strides(section)
        self.size = section.integer("size", section.integer("stride", 1), most=_WIDEST_WINDOW)
        padding = section.integer("padding", self.size - 1, 0, 2 * self.size - 2)
        self.before, self.after = padding // 2, padding - padding // 2

    def shape(self, *inputs: Shape) -> Shape:
        reach = self.before + self.after - self.size
        channels, height, width = inputs[0]
        return Shape(channels, (height + reach) // self.strides[0] + 1, (width + reach) // self.strides[1] + 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        x, margins = inputs[0], (self.before, self.after) * 2
        if self.section.kind == "local_avgpool":
            total, count = (
                functional.avg_pool2d(functional.pad(values, margins), self.size, self.strides)
                for values in (x, torch.ones_like(x[:1, :1]))
            )
            return total / count
        if self.before == 0 and self.strides == (self.size,) * 2 and self.after == self.size - 1:
            return functional.max_pool2d(x, self.size, ceil_mode=True)  # the same, without a padded copy
        return functional.max_pool2d(functional.pad(x, margins, value=-torch.inf), self.size, self.strides)


class GlobalPool(Layer):
    def shape(self, *inputs: Shape) -> Shape:
        return Shape(inputs[0].channels, 1, 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0].mean((2, 3), keepdim=True)


class Route(Layer):
    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        self.groups = section.integer("groups", 1)
        self.group = section.integer("group_id", 0, 0, self.groups - 1)

    @staticmethod
    def references(section: Section) -> list[int]:
        return _required(section, "layers")

    def shape(self, *inputs: Shape) -> Shape:
        if any(source[1:] != inputs[0][1:] or source.channels % self.groups for source in inputs):
            raise self.misfit(*inputs)
        return inputs[0]._replace(channels=sum(source.channels for source in inputs) // self.groups)

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [x.chunk(self.groups, 1)[self.group] if self.groups > 1 else x for x in inputs]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class Merge(Layer):
    """Combines the previous layer with those named by `from`, then applies an activation."""

    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        self.activation = _activation(section, "linear")

    @staticmethod
    def references(section: Section) -> list[int]:
        return [-1, *_required(section, "from")]


class Shortcut(Merge):
    """Has the previous layer's shape. Channels and pixels that a source lacks pass through."""

    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        self.alpha, self.beta = section.number("alpha", 1), section.number("beta", 1)
        sizes = {"none": 0, "per_feature": 1, "per_layer": 1, "per_channel": inputs[0].channels}
        size = sizes.get(section.text("weights_type", "none"))
        if size is None:
            raise section.error("is not supported. Use per_feature or per_channel.", "weights_type")
        self.weight = nn.Parameter(torch.ones(len(inputs), size, 1, 1)) if size else None

    def shape(self, *inputs: Shape) -> Shape:
        for source in inputs[1:]:
            small, large = sorted([source[1:], inputs[0][1:]])
            if large[0] // small[0] != large[1] // small[1]:
                raise self.misfit(*inputs)
        return inputs[0]

    def stored(self) -> list[Tensor]:
        return [] if self.weight is None else [self.weight]

    def scales(self, *inputs: Shape) -> list[Tensor | None]:
        """What multiplies each input once it is aligned with the output, where that is not 1."""
        if self.weight is not None:
            return list(self.weight)
        first = None
        if self.alpha != 1:
            first = 1 + (self.alpha - 1) * self.aligned(torch.ones(1, *inputs[1]), inputs[0])
        return [first, *(None if self.beta == 1 else torch.tensor(self.beta) for _ in inputs[1:])]

    @staticmethod
    def aligned(source: Tensor, shape: Shape) -> Tensor:
        """A larger source is read at every r-th pixel; a smaller one lands on every r-th pixel, with zeros between."""
        if Shape(*source.shape[1:]) == shape:
            return source
        skip, spread = max(source.shape[2] // shape.height, 1), max(shape.height // source.shape[2], 1)
        source = source[:, : shape.channels, ::skip, ::skip][:, :, : shape.height, : shape.width]
        result = source.new_zeros(len(source), *shape)
        channels, height, width = source.shape[1:]
        result[:, :channels, : height * spread : spread, : width * spread : spread] = source
        return result

    def forward(self, *inputs: Tensor) -> Tensor:
        shapes = [Shape(*x.shape[1:]) for x in inputs]
        first, *others = (
            self.aligned(x, shapes[0]) if scale is None else self.aligned(x, shapes[0]) * scale.to(x)
            for x, scale in zip(inputs, self.scales(*shapes), strict=True)
        )
        return ACTIVATIONS[self.activation](sum(others, first))


class Product(Merge):
    """[sam] and [scale_channels]."""

    def shape(self, *inputs: Shape) -> Shape:
        wanted = inputs[-1]
        if self.section.kind == "scale_channels":
            wanted = wanted._replace(channels=1) if self.section.flag("scale_wh") else Shape(wanted.channels, 1, 1)
        if len(inputs) != 2 or inputs[0] != wanted:
            raise self.misfit(*inputs)
        return inputs[1]

    def forward(self, *inputs: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](inputs[0] * inputs[1])


class Upsample(Layer):
    """A stride below zero sums blocks instead."""

    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        self.stride, self.scale = section.integer("stride", 2, None, _WIDEST_WINDOW), section.number("scale", 1)

    def shape(self, *inputs: Shape) -> Shape:
        channels, *sides = inputs[0]
        return Shape(channels, *(side * self.stride if self.stride >= 0 else side // -self.stride for side in sides))

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.stride > 0:
            x = functional.interpolate(inputs[0], scale_factor=self.stride)
        else:
            x = functional.avg_pool2d(inputs[0], -self.stride, divisor_override=1)
        return x if self.scale == 1 else x * self.scale


class Reorg(Layer):
    """[reorg3d] is space-to-depth. [reorg] is Darknet's own permutation, which also moves values across the grid."""

    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        self.stride, self.reverse = section.integer("stride", 1, most=_WIDEST_WINDOW), section.flag("reverse")

    def shape(self, *inputs: Shape) -> Shape:
        (channels, height, width), s = inputs[0], self.stride
        if (self.section.kind == "reorg" and channels % s**2) or (not self.reverse and (height % s or width % s)):
            raise self.misfit(*inputs)
        if self.reverse:
            return Shape(channels // s**2, height * s, width * s)
        return Shape(channels * s**2, height // s, width // s)

    def recipe(self, source: Shape) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape to view the input as, and the permutation of its axes."""
        forward: operations.ReorgOrder = "darknet" if self.section.kind == "reorg" else "space_to_depth"
        reorg = operations.Reorg((), "depth_to_space" if self.reverse else forward, self.stride)
        return reorg.permutation(operations.Shape(*source))

    def forward(self, *inputs: Tensor) -> Tensor:
        source = Shape(*inputs[0].shape[1:])
        view, order = self.recipe(source)
        return inputs[0].reshape(view).permute(order).reshape(-1, *self.shape(source))


class Output(Layer):
    """[region] and [yolo]: the network hands out their input as it is."""


class Logits(Output):
    """A classifier's [softmax]: the network hands out [batch, classes] logits."""

    def __init__(self, section: Section, inputs: Sequence[Shape]) -> None:
        super().__init__(section, inputs)
        self.temperature = section.number("temperature", 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0].flatten(1) / self.temperature


LAYERS: dict[str, type[Layer]] = {
    "convolutional": Convolution,
    "connected": Connected,
    "maxpool": Pool,
    "local_avgpool": Pool,
    "avgpool": GlobalPool,
    "route": Route,
    "shortcut": Shortcut,
    "scale_channels": Product,
    "sam": Product,
    "upsample": Upsample,
    "reorg": Reorg,
    "reorg3d": Reorg,
    "dropout": Layer,
    "cost": Layer,
    "region": Output,
    "yolo": Output,
    "softmax": Logits,
}
