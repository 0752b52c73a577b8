"""A list of operations from an image to the heads, and the rewrites that any user of one needs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from yolort.core.heads import HeadTensors, tensors_of
from yolort.core.network.operations import Concat, Operation, Shape
from yolort.core.spec import Spec

IMAGE = 0  # the number of the input tensor
# Given an operation, the number of its output and the only reader of that, it gives one operation for both, or None.
FusionRule: TypeAlias = Callable[[Operation, int, Operation], Operation | None]


@dataclass(frozen=True, eq=False)
class Network:
    operations: Mapping[int, Operation] = field(repr=False)  # by the number of their output, in the order of running
    heads: Sequence[HeadTensors[int]]  # and after them any prototypes

    def shapes(self, size: tuple[int, int]) -> dict[int, Shape]:
        """Each tensor's shape for an input of this width and height."""
        shapes = {IMAGE: Shape(3, size[1], size[0])}
        for output, operation in self.operations.items():
            shapes[output] = operation.output_shape(*[shapes[tensor] for tensor in operation.inputs])
        return shapes

    def reader_counts(self) -> Counter[int]:
        """How often each tensor is read. A head counts as a reader."""
        read = [tensor for operation in self.operations.values() for tensor in operation.inputs]
        return Counter(read + tensors_of(self.heads))

    def pruned(self) -> "Network":
        """Without the operations that no head needs."""
        needed = set(tensors_of(self.heads))
        for output, operation in reversed(list(self.operations.items())):
            if output in needed:
                needed.update(operation.inputs)
        return replace(self, operations={output: one for output, one in self.operations.items() if output in needed})

    def fused(self, rule: FusionRule) -> "Network":
        """Each fused operation stands where the later of its two parts stood."""
        readers = self.reader_counts()
        operations: dict[int, Operation] = {}
        for output, operation in self.operations.items():
            for tensor in operation.inputs:
                both = tensor != IMAGE and readers[tensor] == 1 and rule(operations[tensor], tensor, operation)
                if both:
                    del operations[tensor]
                    operation = both
                    break
            operations[output] = operation
        return replace(self, operations=operations)

    def with_branches(self, spec: Spec) -> "Network":
        """A head that only concatenates its branches becomes those branches, which decode reads where they lie."""
        shapes = self.shapes(spec.size)
        heads = list(self.heads)
        for number, (head, tensor) in enumerate(zip(spec.heads, self.heads, strict=False)):
            joining = self.operations.get(tensor) if isinstance(tensor, int) else None
            branches = head.branches(spec.classes)
            parts = joining.inputs if isinstance(joining, Concat) else ()
            if [shapes[part].channels for part in parts] == list(branches.values()):
                heads[number] = dict(zip(branches, parts, strict=True))
        return replace(self, heads=heads).pruned()
