"""The input, output and metadata that ultralytics, and the many tools that follow it, expect of an ONNX detector."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from yolort.core.network.network import IMAGE
from yolort.core.network.operations import Convolution, Operation, Window
from yolort.core.spec import Spec
from yolort.export.decoding import write_decode
from yolort.graph.writer import GraphWriter, batched
from yolort.models.model import Model
from yolort.models.network_module import NetworkModule

_KEPT = 300  # the detections of an end-to-end model


def with_plain_input(model: Model) -> Model:
    """The same model, which takes RGB from 0 to 1 and converts that itself."""
    assert isinstance(model.network, NetworkModule)
    own = model.spec.preprocessing
    plain = replace(own, color="rgb", white=1.0, mean=(0, 0, 0), std=(1, 1, 1))
    if plain == own:
        return model
    fields = own.fields(model.spec.resize)
    mixing = np.diag(fields.gain)[:, ::-1] if fields.bgr else np.diag(fields.gain)
    network = model.network.to_network()
    converted = max(network.operations) + 1
    operations: dict[int, Operation] = {
        converted: Convolution(
            (IMAGE,), np.array(mixing[..., None, None], np.float32), np.array(fields.bias, np.float32), Window()
        )
    }
    for output, operation in network.operations.items():
        inputs = tuple(converted if tensor == IMAGE else tensor for tensor in operation.inputs)
        operations[output] = replace(operation, inputs=inputs)
    module = NetworkModule(replace(network, operations=operations), {})
    return Model(module, replace(model.spec, preprocessing=plain), model.architecture).eval()


def append_output(graph: onnx.GraphProto, spec: Spec, shapes: Sequence[tuple[int, int, int]]) -> None:
    """In place of the heads, "output0": [batch, 4 + classes, boxes] with centres and sizes; or for an end-to-end
    model its best boxes, [batch, 300, 6] with corners, score and class.
    """
    write = GraphWriter(graph, "d")
    corners, scores = write_decode(write, [output.name for output in graph.output], spec, shapes)
    boxes = spec.head_fields().box_count(shapes)
    del graph.output[:]
    if spec.postprocessing.nms:
        to_centres = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
        rows = write.Concat(write.MatMul(corners, to_centres), scores, axis=2)
        write.Transpose(rows, perm=[0, 2, 1], output="output0")
        graph.output.append(batched("output0", [4 + spec.classes, boxes]))
        return
    kept = min(_KEPT, boxes * spec.classes)
    graph.node.append(
        helper.make_node("TopK", [write.Reshape(scores, [0, -1]), write.constant([kept])], ["best", "places"])
    )
    places = write.Unsqueeze("places", [2])
    chosen = write.GatherElements(corners, write.Tile(write.Div(places, spec.classes), [1, 1, 4]), axis=1)
    labels = write.Cast(write.Mod(places, spec.classes), to=onnx.TensorProto.FLOAT)
    write.Concat(chosen, write.Unsqueeze("best", [2]), labels, axis=2, output="output0")
    graph.output.append(batched("output0", [kept, 6]))


def fix_batch(graph: onnx.GraphProto) -> None:
    """At 1. ultralytics takes a free batch to mean that the input's size is free too."""
    for tensor in *graph.input, *graph.output:
        tensor.type.tensor_type.shape.dim[0].dim_value = 1


def metadata(spec: Spec, stride: int) -> dict[str, str]:
    """Python literals, as ultralytics reads them."""
    fields = {"names": dict(enumerate(spec.names)), "imgsz": list(spec.size[::-1]), "stride": stride, "batch": 1}
    fields |= {"channels": 3, "end2end": not spec.postprocessing.nms}
    return {"task": "detect"} | {key: repr(value) for key, value in fields.items()}
