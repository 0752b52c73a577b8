"""The planner that turns concatenations and slices into views, for the CPU kernels and for the cuda backend.

A concatenation's parts are written straight into it, and a slice is read where it lies. It knows no height or width.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from yolort.core.heads import HeadTensors, map_heads
from yolort.core.network.network import IMAGE, Network
from yolort.core.network.operations import Concat, Operation, Select


class View(NamedTuple):
    """Some channels of a channels-last buffer."""

    buffer: int
    first: int
    channels: int


@dataclass(frozen=True, eq=False)
class Copy(Operation):
    """Stands where a view cannot."""


class Step(NamedTuple):
    operation: Operation  # its own `inputs` no longer count
    inputs: list[View]
    output: View


class Schedule(NamedTuple):
    steps: list[Step]
    buffers: list[int]  # the tensor that fills each. The image's is the first
    heads: list[HeadTensors[View]]


def schedule(network: Network, channels: Mapping[int, int], block: int) -> Schedule:
    """`channels` are each tensor's. A view starts at a multiple of `block`, and whatever writes it pads it to one."""
    inside: dict[int, tuple[int, int]] = {}  # the tensor that one is part of, and its first channel there

    def outermost(part: View) -> View:
        """Until the end, a view's buffer is the number of a tensor."""
        while part.buffer in inside:
            whole, first = inside[part.buffer]
            part = View(whole, first + part.first, part.channels)
        return part

    def view(tensor: int) -> View:
        return outermost(View(tensor, 0, channels[tensor]))

    steps = []
    for output, operation in network.operations.items():
        inputs = list(map(view, operation.inputs))
        if isinstance(operation, Select) and operation.is_slice:
            first = operation.channels[0]
            if first % block == 0:
                inside[output] = operation.inputs[0], first
            else:
                steps.append(Step(Copy(()), [View(operation.inputs[0], first, channels[output])], view(output)))
        elif isinstance(operation, Concat):
            first = 0
            for part in _joined(inputs):
                end = first + part.channels
                is_free = part.buffer != IMAGE and part.buffer not in inside and part.channels == channels[part.buffer]
                # Padding is written too, so only the last part may have any.
                if is_free and first % block == 0 and (end == channels[output] or end % block == 0):
                    inside[part.buffer] = output, first
                else:
                    steps.append(Step(Copy(()), [part], View(output, first, part.channels)))
                first = end
        else:
            steps.append(Step(operation, inputs, view(output)))
    buffers = [IMAGE, *(tensor for tensor in network.operations if tensor not in inside)]
    numbers = {tensor: number for number, tensor in enumerate(buffers)}

    def placed(part: View) -> View:
        part = outermost(part)
        return part._replace(buffer=numbers[part.buffer])

    steps = [Step(operation, list(map(placed, inputs)), placed(output)) for operation, inputs, output in steps]
    return Schedule(steps, buffers, map_heads(lambda tensor: placed(view(tensor)), network.heads))


def _joined(parts: list[View]) -> list[View]:
    """Neighbouring parts of one buffer count as one."""
    joined = parts[:1]
    for part in parts[1:]:
        last = joined[-1]
        if (part.buffer, part.first) == (last.buffer, last.first + last.channels):
            joined[-1] = last._replace(channels=last.channels + part.channels)
        else:
            joined.append(part)
    return joined
