"""Reading an ONNX file that may be damaged, in half precision, or have its weights beside it."""

import graphlib
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, numpy_helper

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import reading
from yolort.models.onnx.edits import undo_fusions
from yolort.models.onnx.nodes import inputs_of, stored_tensors, subgraphs
from yolort.models.onnx.quantised import undo_quantisation

OTHER_FLOATS = TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
_MOST_NODES = 25 * limits.LAYERS
_AGAIN = "Copy or export it again."


def read_onnx(path: Path) -> tuple[onnx.ModelProto, bool]:
    """The whole model in memory, in float32 and with its nodes in order; and whether it was stored quantised."""
    limits.check(path.stat().st_size, limits.TENSOR_BYTES, "its size in bytes", "Check that it is a detector.")
    content = path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise YolortError("is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`.")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise YolortError(f"is not an ONNX file, or is damaged or truncated. {_AGAIN}") from error
    if not (model.graph.node and model.graph.input and model.graph.output and model.opset_import):
        raise YolortError(f"holds no whole network, so it is damaged or is not an ONNX model. {_AGAIN}")
    limits.check(len(model.graph.node), _MOST_NODES, "the number of its nodes", "Check that it is a detector.")
    try:
        _check_text(model.graph)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        _load_weights(list(stored_tensors(model.graph)), path.parent)
        _widen(model.graph)
        _sort(model.graph)
        undo_fusions(model.graph)
        return model, undo_quantisation(model.graph)
    except YolortError:
        raise
    except (ValueError, TypeError, LookupError, RuntimeError, OSError, onnx.checker.ValidationError) as error:
        raise YolortError(f"is damaged, or its weights are ({error}). {_AGAIN}") from error


def _load_weights(tensors: list[TensorProto], folder: Path) -> None:
    total = 0
    for tensor in filter(external_data_helper.uses_external_data, tensors):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = folder / (name := entries.get("location", ""))
        if Path(name).is_absolute() or not file.resolve().is_relative_to(folder.resolve()):
            raise YolortError(f"its weights point outside its folder, to {name}. Export it with its weights beside it.")
        if not file.is_file():
            raise YolortError(f"its weights are in {name}, which is missing. Copy that file along with it.")
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", file.stat().st_size - offset))
        if length < 0:
            raise ValueError(f"a tensor lies beyond the end of {name}")
        total += length
        limits.check(total, limits.TENSOR_BYTES, "the size of its weights in bytes", "Use a smaller model.")
        with reading(file), file.open("rb") as stream:  # onnx's own loader refuses a file with a second hard link
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
        del tensor.external_data[:]
        tensor.data_location = TensorProto.DEFAULT
    for tensor in tensors:
        array = numpy_helper.to_array(tensor)  # fails where the data and the shape disagree
        if tensor.data_type in OTHER_FLOATS:
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float32), tensor.name))


def _check_text(graph: onnx.GraphProto) -> None:
    """protobuf gives bytes for a name that is not UTF-8."""
    for node in graph.node:
        names = node.op_type, node.domain, node.doc_string, *node.input, *node.output, *(a.name for a in node.attribute)
        if not all(isinstance(name, str) for name in names):
            raise ValueError("a node's text is not UTF-8")


def _widen(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in OTHER_FLOATS:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("Cast", "to") and attribute.i in OTHER_FLOATS:
                attribute.i = TensorProto.FLOAT
        for inner in subgraphs(node):
            _widen(inner)


def _sort(graph: onnx.GraphProto) -> None:
    """Some converters leave the nodes out of order, which ONNX Runtime accepts."""
    nodes = list(graph.node)
    made_by = {name: index for index, node in enumerate(nodes) for name in node.output}
    known = {value.name for value in (*graph.input, *graph.initializer)} | set(made_by)
    read = {name for node in nodes for name in inputs_of(node)} | {output.name for output in graph.output}
    if missing := read - known:
        raise ValueError(f"nothing makes the value {min(missing)!r}")
    earlier = {i: [made_by[name] for name in inputs_of(node) if name in made_by] for i, node in enumerate(nodes)}
    if any(other >= index for index, others in earlier.items() for other in others):
        ordered = [nodes[index] for index in graphlib.TopologicalSorter(earlier).static_order()]
        graph.CopyFrom(onnx.helper.make_graph(ordered, graph.name, graph.input, graph.output, graph.initializer))
