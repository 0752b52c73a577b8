"""The importer's NumPy operators, and its rewriting of older opsets, against ONNX Runtime."""

import numpy as np
import pytest
import torch
from models.onnx_files import HEIGHT, WIDTH, Net

from benchmarks.torch_peers import import_onnxruntime
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.reshaping import free_batch
from yolort.models.onnx.canonical import Canonical
from yolort.models.onnx.head_extraction import HeadExtraction, whole
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter
from yolort.models.onnx.writing import with_heads

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.random((3, HEIGHT, WIDTH), np.float32)
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
ASYMMETRIC = {"coordinate_transformation_mode": "asymmetric"}

# The opset, the operator, its further inputs and its attributes. Its first input is [1, 16, 4, 6].
CASES = [
    (17, "Conv", [RANDOM.random((8, 4, 3, 2))], {"group": 4, "dilations": [1, 2], "pads": [1, 0, 0, 2]}),
    (17, "Conv", [RANDOM.random((2, 16, 3, 3))], WINDOW | {"auto_pad": "SAME_LOWER"}),
    (17, "ConvTranspose", [RANDOM.random((16, 3, 2, 2)), RANDOM.random(3)], {"strides": [2, 2]}),
    (17, "MaxPool", [], WINDOW | {"ceil_mode": 1}),
    (17, "MaxPool", [], {"kernel_shape": [2, 2], "pads": [0, 0, 1, 1]}),
    (19, "AveragePool", [], WINDOW | {"pads": [1] * 4, "dilations": [1, 1]}),
    (17, "AveragePool", [], WINDOW | {"pads": [1] * 4, "count_include_pad": 1}),
    (17, "Resize", ["", "", [1, 16, 8, 12]], {}),
    (17, "Resize", ["", "", [1, 16, 7, 13]], ASYMMETRIC | {"nearest_mode": "floor"}),
    (17, "Resize", ["", [1.0, 1, 2, 2]], ASYMMETRIC),
    (17, "Resize", ["", [1.0, 1, 4, 4]], ASYMMETRIC),
    (17, "Resize", ["", [1.0, 1, 2, 2]], {"mode": "linear"}),
    (10, "Resize", [[1.0, 1, 2, 2]], {"mode": "linear"}),
    (7, "Upsample", [], {"scales": [1.0, 1.0, 2.0, 2.0]}),
    (11, "Softmax", [], {"axis": 1}),
    (13, "Softmax", [], {"axis": 1}),
    (9, "Clip", [], {"min": 0.0, "max": 0.5}),
    (9, "Pad", [], {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 1.0}),
    (11, "ReduceMean", [], {"axes": [2, 3]}),
    (24, "Swish", [], {}),
]


@pytest.mark.parametrize(("opset", "kind", "inputs", "attributes"), CASES)
def test_an_operator_runs_and_converts_as_in_onnx_runtime(opset, kind, inputs, attributes):
    net = Net(opset=opset)
    model = net.model({"y": net.node(kind, net.features[16], *inputs, **attributes)})
    session = import_onnxruntime().InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (wanted,) = session.run(None, {"images": IMAGE[None]})
    interpreter = ReferenceInterpreter(model, "images", 1)
    interpreter.trace(IMAGE)
    np.testing.assert_allclose(interpreter.run(["y"], interpreter.batched(IMAGE))["y"], wanted, atol=1e-4)
    canonical = Canonical(model, interpreter)
    free_batch(canonical.graph, {})
    extraction = HeadExtraction([], [[whole("y", wanted.shape[1])]], 1)
    graph = with_heads(canonical, extraction, (WIDTH, HEIGHT), [wanted.shape[1:]])
    (found,) = TorchInterpreter(graph).run(torch.from_numpy(np.stack([IMAGE[::-1], IMAGE])))
    np.testing.assert_allclose(found[1:], wanted, atol=1e-4)
