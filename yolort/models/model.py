"""A network with its spec."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from yolort.common.errors import YolortError
from yolort.core.preprocessing import Resize
from yolort.core.spec import Size, Spec, parse_size
from yolort.models.darknet.network import Darknet

_STRIDES = 32, 64, 128  # of the coarsest head: nearly always the first


class Model(nn.Module):
    """Takes [batch, 3, height, width] and returns raw heads, both as its spec describes: by default RGB in [0, 1].

    Args:
        network: any module that returns one tensor for each head of `spec`.
        architecture: the JSON that a checkpoint rebuilds the network from. A module of your own has none.
    """

    def __init__(self, network: nn.Module, spec: Spec, architecture: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.network = network
        self.spec = spec
        self.architecture = architecture

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        heads = self.network(images)
        return (heads,) if isinstance(heads, Tensor) else tuple(heads)

    def with_input(self, size: Size | None = None, resize: Resize | None = None) -> "Model":
        """The same network, not a copy, with another input size or resize mode."""
        spec = replace(self.spec, size=parse_size(size or self.spec.size), resize=resize or self.spec.resize)
        if fault := self._misfit(spec.size):
            for stride in _STRIDES:
                width, height = (-(-side // stride) * stride for side in spec.size)
                if not self._misfit((width, height)):
                    raise YolortError(
                        "the size {}x{} does not fit this model, ".format(*spec.size)
                        + f"whose sides must be divisible by {stride}. Use {width}x{height}."
                    )
            raise fault
        model = Model(self.network, spec, self.architecture)
        model.training = self.training
        return model

    def _misfit(self, size: tuple[int, int]) -> YolortError | None:
        """Why the network cannot take an input of this size."""
        if isinstance(self.network, Darknet):
            try:
                self.network.shapes(size)
            except YolortError as error:
                return error
        elif self.architecture:
            stride = self.architecture.get("stride", 32)
            if size[0] % stride or size[1] % stride:
                return YolortError(f"this network needs sides divisible by {stride}.")
        return None

    def head_shapes(self) -> list[tuple[int, int, int]]:
        """Channels, rows and columns of each head at the spec's size, checked against the spec."""
        spec = self.spec
        if isinstance(self.network, Darknet):
            layers = self.network.shapes(spec.size)
            shapes = [(1, *layers[index]) for index in self.network.outputs]
        else:
            with torch.no_grad():
                shapes = [tuple(head.shape) for head in self(torch.zeros(1, 3, spec.size[1], spec.size[0]))]
        wanted = [head.channels(spec.classes) for head in spec.heads]
        if [shape[1] if len(shape) == 4 else None for shape in shapes] != wanted:
            raise YolortError(
                f"the network returns the shapes {shapes}, but its heads need [batch, channels, rows, columns] with "
                f"{wanted} channels: anchors * (5 + classes). Match the network and the spec."
            )
        return [(shape[1], shape[2], shape[3]) for shape in shapes]
