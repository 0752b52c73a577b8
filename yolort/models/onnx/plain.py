"""The file's network in the one plain form that the backends take, whichever exporter and opset wrote it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from yolort.models.onnx.nodes import attributes, needed, producers
from yolort.models.onnx.original import Original

_REDUCTIONS = "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"
_ARITHMETIC = "Add", "Div", "Mul", "Pow", "Sub"


class Plain:
    """The nodes before any selection of boxes, in opset 18, with shapes folded into constants and a free batch.

    A value keeps the name that it has in the file. Where nodes are merged, the result has the name of the last.
    """

    def __init__(self, original: Original) -> None:
        self.image, self.shapes, self.constants = original.image, dict(original.shapes), dict(original.constants)
        self.nodes: list[NodeProto] = []
        self._opset, self._batch, self._types = original.opset, original.batch, original.types
        self._aliases: dict[str, str] = {}
        self._batch_axes = {self.image: 0}
        for node in original.dense:
            self._convert(node)
        read_later = [name for node in original.selecting for name in node.input] + original.outputs
        made = producers(self.nodes)
        # What the file gives, or selects its boxes from.
        self.ends = list(dict.fromkeys(name for name in map(self.alias, read_later) if name in made))
        self.nodes = needed(self.nodes, self.ends)

    def alias(self, name: str) -> str:
        """The value that stands for one whose node did nothing."""
        return self._aliases.get(name, name)

    def constant(self, value: Any) -> str:
        self.constants[name := f"yolort constant {len(self.constants)}"] = np.asarray(value)
        return name

    def reader_counts(self) -> Counter[str]:
        return Counter([name for node in self.nodes for name in node.input] + self.ends)

    def _add(self, kind: str, inputs: Iterable[Any], outputs: Sequence[str] = (), **options: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = outputs or [f"yolort value {len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, names, outputs, **options))
        return outputs[0]

    def _convert(self, node: NodeProto) -> None:
        kind, a, output = node.op_type, attributes(node), node.output[0]
        inputs: list[Any] = [self.alias(name) for name in node.input]
        x = next(name for name in inputs if name in self._batch_axes)
        before, after, batch_axis = self.shapes[x], self.shapes[output], self._batch_axes[x]
        if kind in ("Identity", "Dropout") or (kind in ("Cast", "CastLike") and self._types[x] == self._types[output]):
            self._aliases[output] = x
            return
        batch_axis = batch_axis if len(before) == len(after) else 0
        if kind in ("Reshape", "Flatten", "Squeeze"):
            outer = np.prod(before[: self._batch_axes[x]])
            batch_axis = next((axis for axis in range(len(after)) if np.prod(after[:axis]) == outer), 0)
            kind, inputs, a = "Reshape", [x, self._with_free_batch(after, batch_axis)], {}
        elif kind == "Transpose":
            batch_axis = list(a.get("perm", range(len(after))[::-1])).index(batch_axis)
        elif kind == "Split":
            axis = a.get("axis", 0) % len(before)
            inputs, a = [x, [self.shapes[name][axis] for name in node.output]], {"axis": axis}
        elif kind == "Expand" and len(before) == len(after):
            inputs = [x, np.where(np.equal(before, after), 1, after)]
        elif kind == "Slice":
            inputs, a = [x, *self._slice(a, inputs, len(before))], {}
        elif kind == "Concat":
            a["axis"] %= len(before)
            inputs = [self._for_each_image(name, x, a["axis"]) if name in self.constants else name for name in inputs]
        elif kind in ("Resize", "Upsample"):
            kind, (inputs, a) = "Resize", self._resize(a, inputs, np.divide(after, before))
        elif kind == "Softmax" and self._opset < 13:
            a["axis"] = axis = a.get("axis", 1) % len(before)
            if np.prod(before[axis + 1 :]) > 1:  # it runs over all those axes together
                flat = self._add("Softmax", [self._add("Reshape", [x, [-1, np.prod(before[axis:])]])], axis=1)
                kind, inputs, a = "Reshape", [flat, self._with_free_batch(after, batch_axis)], {}
        elif kind in (*_REDUCTIONS, "Unsqueeze") and "axes" in a:
            inputs.append(a.pop("axes"))
        elif kind == "Clip" and self._opset < 11:
            inputs, a = [x, *(np.float32(a[bound]) if bound in a else "" for bound in ("min", "max"))], {}
        elif kind == "Pad" and self._opset < 11:
            inputs += [a.pop("pads"), np.float32(a.pop("value", 0))]
        elif kind == "Swish":
            scaled = self._add("Mul", [x, np.float32(a["alpha"])]) if a.get("alpha", 1) != 1 else x
            kind, inputs, a = "Mul", [x, self._add("Sigmoid", [scaled])], {}
        elif kind in _ARITHMETIC:
            inputs = [self._of_one_image(name, len(after)) if name in self.constants else name for name in inputs]
        if a.get("dilations") == [1, 1] and kind == "AveragePool":  # an attribute of opset 19
            del a["dilations"]
        for unused in "spatial", "saturate", "round_mode":
            a.pop(unused, None)
        self._add(kind, inputs, node.output, **a)
        self._batch_axes |= dict.fromkeys(filter(None, node.output), batch_axis)

    @staticmethod
    def _with_free_batch(shape: tuple[int, ...], axis: int) -> list[int]:
        return [-1 if index == axis else side for index, side in enumerate(shape)]

    def _of_one_image(self, name: str, rank: int) -> Any:
        """A constant that the file repeats for each image of its fixed batch."""
        value = self.constants[name]
        return value[:1] if value.ndim == rank > 1 and len(value) == self._batch and (value == value[0]).all() else name

    def _for_each_image(self, name: str, x: str, axis: int) -> Any:
        """A constant part of a Concat, broadcast to however many images `x` holds."""
        if axis == 0 or not self.constants[name].size:
            return name
        zeros = self._add("Mul", [self._add("Slice", [x, [0], [1], [axis], [1]]), self.constants[name].dtype.type(0)])
        return self._add("Add", [zeros, self._of_one_image(name, len(self.shapes[x]))])

    def _slice(self, a: dict[str, Any], inputs: list[str], rank: int) -> list[Any]:
        """Starts, ends, axes and steps, all given."""
        if not all(name in self.constants for name in inputs[1:] if name):
            return inputs[1:]
        given = [a["starts"], a["ends"], a.get("axes")] if a else [self.constants.get(name) for name in inputs[1:]]
        padded: list[Any] = [*given, None, None]
        starts, ends, axes, steps = padded[:4]
        axes = np.arange(len(starts)) if axes is None else np.mod(axes, rank)
        return [np.array(one, np.int64) for one in (starts, ends, axes, [1] * len(axes) if steps is None else steps)]

    def _resize(self, a: dict[str, Any], inputs: list[Any], factors: np.ndarray) -> tuple[list[Any], dict[str, Any]]:
        repeat = {"mode": b"nearest", "coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}
        if self._opset < 11:
            a = repeat | {"mode": a.get("mode", b"nearest")}
        transform, rounding = a.get("coordinate_transformation_mode", b"half_pixel"), a.get("nearest_mode", b"round")
        if transform == b"asymmetric":
            repeats = rounding == b"floor" or (b"ceil" not in rounding and factors.max() <= 2)
        else:
            repeats = transform in (b"half_pixel", b"pytorch_half_pixel") and rounding.startswith(b"round")
        if a.get("mode", b"nearest") == b"nearest" and repeats and (factors % 1 == 0).all():
            a = repeat
        a = {name: value for name, value in a.items() if name not in ("axes", "keep_aspect_ratio_policy")}
        scales = factors.astype(np.float32)
        # A scale that float32 rounds down would lose the last row.
        return [inputs[0], "", np.where(scales < factors, np.nextafter(scales, np.float32(np.inf)), scales)], a
