"""Verification on trained models: faults that cost accuracy are refused, and rounding is not.

The cpu backend computes in fp32 and, where the processor has it, bf16. `torch_network` runs the typed graph that the
GPU backends get, so that fp16 and bf16 are tried on any machine. The "summing" engine also keeps its sums in fp16.
"""

import copy
import functools
import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx import numpy_helper

import yolort
from yolort.backends.host_engine import HostEngine
from yolort.backends.table import open_engine
from yolort.common.errors import VerificationError
from yolort.core.interfaces import BoundNetwork, HostNetwork
from yolort.core.plan import Plan, PlanInfo
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.in_torch.operators import OPERATORS
from yolort.graph.in_torch.windows import convolve
from yolort.graph.precision import with_precision
from yolort.models.reference import torch_reference
from yolort.models.to_onnx import to_onnx
from yolort.verification.expectation import Expectation, builtin_cases, expect
from yolort.verification.verify import verify_engine

pytestmark = pytest.mark.slow
MODELS = {
    "yolo-fastest-xl": "yolo-fastest/yolo-fastest-1.1-xl",
    "yolo-fastest": "yolo-fastest/yolo-fastest-1.1",
    "yolo-lite": "yolo-lite/*",
}
ENGINES = ["cpu fp32", "cpu bf16", "torch fp16", "torch bf16", "summing fp16"]


def summing_in_fp16(attributes, x, weight, bias):
    """As a tensor core that rounds its running sum after each 16 products: here, 16 channels at one tap."""
    if attributes.get("group", 1) > 1:
        return convolve(attributes, x, weight, bias)
    total = torch.zeros(()).half()
    for row, column, first in itertools.product(*map(range, weight.shape[2:]), range(0, weight.shape[1], 16)):
        part = torch.zeros_like(weight[:, first : first + 16]).float()
        part[:, :, row, column] = weight[:, first : first + 16, row, column]
        total = (total + convolve(attributes, x[:, first : first + 16].float(), part)).half()
    return total + bias[:, None, None]


def torch_network(graph, info, operators):
    interpreter = TorchInterpreter(with_precision(graph, info.precision))
    images = np.empty((1, 3, *info.spec.size[::-1]), np.float32)
    heads = [np.empty((1, *shape), np.float32) for shape in info.head_shapes]

    def run():
        typed = torch.from_numpy(images).to(torch.float16 if info.is_half else torch.float32)
        for head, found in zip(heads, interpreter.run(typed, operators), strict=True):
            head[:] = found.float().numpy()

    return HostNetwork("torch", info.precision, [lambda size: BoundNetwork(images, heads, run)])


@functools.cache
def trained(data, name, size=None, narrow_sums=False):
    cfg, weights = (next((data / "models").glob(MODELS[name] + suffix)) for suffix in (".cfg", ".weights"))
    model = yolort.load_model(cfg, weights, size=size)
    expected = {case: expect(torch_reference(model), model.spec, case, 0, narrow_sums) for case in builtin_cases(0)}
    return model, to_onnx(model), expected


def verified(model, graph, expectations, engine, engine_spec=None):
    kind, precision = engine.split()
    info = PlanInfo(model.spec, "cpu", precision, 1, 1000, model.head_shapes())
    plan = Plan(Path("e.plan"), replace(info, spec=engine_spec or model.spec), graph.SerializeToString())
    if kind == "cpu":
        return verify_engine(open_engine(plan, threads=1), info, expectations)
    operators = OPERATORS | {"Conv": summing_in_fp16} if kind == "summing" else OPERATORS
    return verify_engine(HostEngine(plan, torch_network(graph, info, operators)), info, expectations)


def with_heads_changed(graph, spec, change):
    """`change` edits each last convolution's weight or bias, as [anchors, 5 + classes, ...]."""
    graph = copy.deepcopy(graph)
    for node in (node for node in graph.graph.node if node.output[0].startswith("head")):
        for tensor in (tensor for tensor in graph.graph.initializer if tensor.name in node.input[1:]):
            values = numpy_helper.to_array(tensor).copy()
            change(values.reshape(-1, 5 + spec.classes, *values.shape[1:]))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return graph


def shift(channels, amount):
    def change(values):
        values[:, channels] += amount if values.ndim == 2 else 0

    return change


def swap(first, second):
    def change(values):
        values[:, [5 + first, 5 + second]] = values[:, [5 + second, 5 + first]]

    return change


FAULTS = {
    "boxes 5% too large": (shift(slice(2, 4), np.log(1.05)), "log (width|height)"),
    "centres off by 0.2": (shift(slice(0, 2), 0.2), "centre"),
    "objectness up by 0.3": (shift(4, 0.3), "objectness"),
    "objectness down by 0.3": (shift(4, -0.3), "objectness"),
    "fork and knife swapped": (swap(42, 43), "class 4[23]"),  # two that are alike, and that no image shows
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("size", [None, "160x128", "448x256"])
@pytest.mark.parametrize("name", MODELS)
def test_an_honest_engine_passes(name, size, engine, data):
    model, graph, expectations = trained(data, name, size, "summing" in engine)
    assert verified(model, graph, expectations, engine)["agreeing"] >= 135


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", MODELS)
def test_a_fault_in_the_graph_is_refused(name, fault, engine, data):
    model, graph, expectations = trained(data, name, None, "summing" in engine)
    change, named = FAULTS[fault]
    with pytest.raises(VerificationError, match=f"first at network: .*{named}"):
        verified(model, with_heads_changed(graph, model.spec, change), expectations, engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", MODELS)
def test_one_wrong_anchor_is_refused_even_if_no_picture_uses_it(name, engine, data):
    model, graph, expectations = trained(data, name, None, "summing" in engine)
    *others, last = model.spec.heads
    (width, height), *rest = last.anchors
    wrong = replace(model.spec, heads=[*others, replace(last, anchors=[(1.05 * width, height), *rest])])
    with pytest.raises(VerificationError, match="first at decode"):
        verified(model, graph, expectations, engine, wrong)


@pytest.mark.parametrize("engine", ["cpu fp32", "torch bf16"])
@pytest.mark.parametrize("name", MODELS)
def test_the_record_alone_has_the_same_teeth(name, engine, data):
    model, graph, expectations = trained(data, name)
    recorded = {
        case: Expectation.from_json(json.loads(json.dumps(one.to_json(model.spec))))
        for case, one in expectations.items()
    }
    assert "outputs" in verified(model, graph, recorded, engine)
    for change, named in FAULTS.values():
        with pytest.raises(VerificationError, match=named):
            verified(model, with_heads_changed(graph, model.spec, change), recorded, engine)


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_a_build_is_refused_at_every_precision_that_it_tries(precision, data, tmp_path, monkeypatch):
    model, graph, _ = trained(data, "yolo-fastest")
    faulty = with_heads_changed(graph, model.spec, FAULTS["boxes 5% too large"][0])
    monkeypatch.setattr("yolort.models.importing.to_onnx", lambda model: faulty)
    calibration = data / "coco-val" if precision == "int8" else None
    with pytest.raises(VerificationError, match=r"not written: the fp32 engine .* first at network"):
        yolort.build(tmp_path / "e.plan", model, backend="cpu", precision=precision, calibration=calibration)
    assert not list(tmp_path.iterdir())


def test_the_most_classes_that_a_model_may_have(tmp_path):
    torch.manual_seed(0)
    spec = yolort.Spec((32, 32), [yolort.Head("yolo", [(8, 8)])], [str(k) for k in range(100_000)])
    model = yolort.Model(torch.nn.Sequential(torch.nn.AvgPool2d(8), torch.nn.Conv2d(3, 100_005, 1)), spec)
    assert yolort.build(tmp_path / "e.plan", model, backend="cpu", precision="fp32")["verification"]["agreeing"] == 48
