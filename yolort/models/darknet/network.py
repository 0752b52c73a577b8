"""A network made of Darknet layers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from yolort.common import limits
from yolort.core.preprocessing import GREY_WEIGHTS
from yolort.models.darknet.cfg import Section
from yolort.models.darknet.layers import LAYERS, Layer, Logits, Output, Shape, Shortcut, Upsample, Weighted


def input_size(net: Section) -> tuple[int, int]:
    return net.integer("width", 0, most=limits.INPUT_SIDE), net.integer("height", 0, most=limits.INPUT_SIDE)


class Darknet(nn.Module):
    """Takes RGB in [0, 1] and returns the inputs of its heads.

    It starts on the meta device, so that its size is known before anything is allocated: call `initialise` next.
    """

    def __init__(self, sections: Sequence[Section]) -> None:
        super().__init__()
        self.sections = list(sections)
        net = sections[0]
        self.channels = net.integer("channels", 0)
        if self.channels not in (1, 3):
            raise net.error("is not supported. Use a colour (3) or grey (1) model.", "channels")
        self.sources: list[list[int]] = []  # of each layer; -1 is the input
        self.steps: list[Layer] = []
        shapes = self._input_shapes(input_size(net))
        for index, section in enumerate(sections[1:]):
            if section.kind not in LAYERS:
                raise section.error(f"is not a supported layer. These are: {', '.join(LAYERS)}.")
            sources = [r if r >= 0 else index + r for r in LAYERS[section.kind].references(section)]
            for source in sources:
                if not (0 <= source < index or (index, source) == (0, -1)):
                    raise section.error(f"is layer {index} and cannot read layer {source}. Name an earlier one.")
                if source >= 0 and isinstance(self.steps[source], Output) and section.kind != "cost":
                    raise section.error("reads a head's output, which is not supported. Add a [route] before it.")
            with torch.device("meta"):
                self.steps.append(LAYERS[section.kind](section, [shapes[source] for source in sources]))
            self.sources.append(sources)
            shapes[index] = self._shape(index, shapes)
        self.layers = nn.ModuleList(self.steps)
        self.outputs = [index for index, layer in enumerate(self.steps) if isinstance(layer, Output)]
        if not self.outputs:
            raise net.error("is followed by no [yolo], [region] or [softmax] layer. Pass the whole cfg.")
        limits.check(
            4 * self.stored_count(), limits.TENSOR_BYTES, f"{net.source}: the weights' size in bytes", "Shrink it."
        )
        self._last_reader = {source: index for index, sources in enumerate(self.sources) for source in sources}

    def _input_shapes(self, size: tuple[int, int]) -> dict[int, Shape]:
        return {-1: Shape(self.channels, size[1], size[0])}

    def _shape(self, index: int, shapes: dict[int, Shape]) -> Shape:
        layer, inputs = self.steps[index], [shapes[source] for source in self.sources[index]]
        shape = layer.shape(*inputs)
        if min(shape) < 1:
            raise layer.misfit(*inputs)
        what = f"{layer.section.where()}: the size in bytes of a {shape} output"
        limits.check(4 * math.prod(shape), limits.TENSOR_BYTES, what, "Use a smaller input or fewer filters.")
        return shape

    def shapes(self, size: tuple[int, int]) -> dict[int, Shape]:
        """Each layer's output for an input of this width and height. Raises where the layers do not fit together."""
        shapes = self._input_shapes(size)
        for index in range(len(self.steps)):
            shapes[index] = self._shape(index, shapes)
        return shapes

    def outline(self) -> list[object]:
        """Equal for two networks that have the same layers, however their cfgs are worded."""
        shapes = self.shapes(input_size(self.sections[0]))
        return [
            (self.sources[index], shapes[index], getattr(layer, "activation", None), [t.shape for t in layer.stored()])
            for index, layer in enumerate(self.steps)
        ]

    def stored(self) -> list[Tensor]:
        return [tensor for layer in self.steps for tensor in layer.stored()]

    def stored_count(self) -> int:
        return sum(tensor.numel() for tensor in self.stored())

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.steps[self.outputs[0]], Logits)

    def initialise(self, random: bool = True) -> "Darknet":
        """Allocate, with Darknet's random kernels unless weights will fill them. Heads and residuals start small."""
        self.to_empty(device="cpu")
        for index, layer in enumerate(self.steps):
            if isinstance(layer, Weighted):
                if random:
                    nn.init.kaiming_normal_(layer.conv.weight)
                if layer.norm:
                    layer.norm.reset_parameters()
                elif layer.conv.bias is not None:
                    nn.init.zeros_(layer.conv.bias)
            elif isinstance(layer, Shortcut):
                if layer.weight is not None:
                    nn.init.ones_(layer.weight)
                if isinstance(branch := self.steps[index - 1], Weighted) and branch.norm:
                    nn.init.constant_(branch.norm.weight, 0.2)
        for convolution in self.head_convolutions():
            nn.init.normal_(convolution.weight, std=0.01)
        return self

    def head_convolutions(self) -> list[nn.Conv2d]:
        """The last convolution before each head."""
        found = ([layer for layer in self.steps[:index] if isinstance(layer, Weighted)] for index in self.outputs)
        return [layers[-1].conv for layers in found if layers]

    def backbone_parameters(self) -> list[nn.Parameter]:
        """Those before the first head's own layers: up to the last shortcut, or else to its last three convolutions."""
        end = min([self.outputs[0], *(i for i, layer in enumerate(self.steps) if isinstance(layer, Upsample))])
        shortcuts = [index + 1 for index in range(end) if isinstance(self.steps[index], Shortcut)]
        convolutions = [index for index in range(end) if isinstance(self.steps[index], Weighted)]
        end = shortcuts[-1] if shortcuts else convolutions[-1 if self.is_classifier else -3 :][0]
        return [parameter for layer in self.steps[:end] for parameter in layer.parameters()]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.channels == 1:
            images = (images * images.new_tensor(GREY_WEIGHTS)[:, None, None]).sum(1, keepdim=True)
        held = {-1: images}
        for index, (layer, sources) in enumerate(zip(self.steps, self.sources, strict=True)):
            held[index] = layer(*(held[source] for source in sources))
            for source in set(sources):
                if self._last_reader[source] == index and source not in self.outputs:
                    del held[source]
        return tuple(held[index] for index in self.outputs)
