"""Each operator against `onnx.reference`. To add one, list its attributes in `onnx_support` and its cases here."""

import itertools

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.torch_peers import import_onnxruntime
from yolort.common.errors import YolortError
from yolort.core.installation import is_installed
from yolort.graph.in_torch.interpreter import TorchInterpreter
from yolort.graph.in_torch.operators import OPERATORS, TORCH_TYPES
from yolort.graph.support import ATTRIBUTES, TYPES, check_supported

RANDOM = np.random.default_rng(0)
FAR = 2**63 - 1


def noise(*shape):
    return (3 * RANDOM.standard_normal(shape)).astype(np.float32)


def floats(values):
    return np.array(values, np.float32)


X = noise(2, 4, 7, 10)
BYTES = RANDOM.integers(-128, 128, X.shape).astype(np.int8)


def graph(x, nodes, constants, opset=19):
    """From "x" to the last node's outputs."""
    source = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    outputs = [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    whole = helper.make_graph(nodes, "test", [source], outputs, tensors)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def case(kind, *inputs, x=X, outputs=1, opset=19, **attributes):
    """One node. An input of None is left out."""
    names = ["" if value is None else f"c{index}" for index, value in enumerate(inputs)]
    node = helper.make_node(kind, ["x", *names], [f"y{index}" for index in range(outputs)], **attributes)
    return graph(x, [node], {name: value for name, value in zip(names, inputs, strict=True) if name}, opset), x


def varied(**choices):
    """Every combination. None leaves an attribute out."""
    for values in itertools.product(*choices.values()):
        yield {name: value for name, value in zip(choices, values, strict=True) if value is not None}


PADDINGS = [{}, *({"pads": pads} for pads in ([1, 1, 1, 1], [0, 0, 1, 1], [1, 0, 0, 1]))]
AUTOMATIC = [{"auto_pad": mode} for mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")]
WINDOWS = {"kernel_shape": [[2, 2], [3, 4]], "strides": [None, [2, 2], [3, 2]]}
TRANSFORMS = [None, "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
SAMPLINGS = [
    *varied(nearest_mode=[None, "round_prefer_ceil", "floor", "ceil"]),
    *varied(mode=["linear"], exclude_outside=[None, 1]),
    *varied(mode=["cubic"], cubic_coeff_a=[None, -0.5], exclude_outside=[None, 1]),
]
SMALL = X[:1, :2, :4, :5]

CASES = {kind: [case(kind)] for kind in ("HardSwish", "Identity", "Mish", "Relu", "Sigmoid", "Softplus", "Tanh")}
CASES |= {
    kind: [case(kind, noise(4, 1, 1)), case(kind, floats(2)), case(kind, -3, x=np.arange(-7, 8))]
    for kind in ("Add", "Div", "Mul", "Sub")
}
CASES |= {
    "AveragePool": [
        *(
            case("AveragePool", x=X[:1, :2], **padding, **rest)
            for padding in PADDINGS
            for rest in varied(**WINDOWS, ceil_mode=[None, 1], count_include_pad=[None, 1])
        ),
        *(
            case("AveragePool", x=X[:1, :2], **padding, **rest)
            for padding in AUTOMATIC
            for rest in varied(**WINDOWS, count_include_pad=[None, 1])
        ),
        case("AveragePool", kernel_shape=[3, 3], pads=[2, 2, 2, 2], dilations=[1, 1]),
    ],
    "BatchNormalization": [
        case("BatchNormalization", *noise(3, 4), noise(4) ** 2, **options)
        for options in varied(epsilon=[None, 0.5], momentum=[None, 0.3], training_mode=[None, 0])
    ],
    "Cast": [
        *(case("Cast", x=np.abs(X), to=kind) for kind in ATTRIBUTES["Cast"]["to"]),
        case("Cast", to=TensorProto.INT32, saturate=0, round_mode="down", opset=24),
    ],
    "Clip": [
        case("Clip", *(None if bound is None else floats(bound) for bound in bounds))
        for bounds in ([], [0], [None, 1], [0, 6], [2, 1])
    ]
    + [case("Clip", -2, 3, x=np.arange(-7, 8))],
    "Concat": [case("Concat", noise(*X.shape), axis=axis) for axis in (0, 1, -1)],
    "Conv": [
        *(
            case("Conv", noise(6, 4, 3, 2), **padding, **rest)
            for padding in PADDINGS + AUTOMATIC
            for rest in varied(strides=[None, [2, 3]], dilations=[None, [2, 3]])
        ),
        case("Conv", noise(6, 2, 3, 3), noise(6), group=2, kernel_shape=[3, 3], pads=[4, 4, 4, 4]),
    ],
    "DequantizeLinear": [
        case("DequantizeLinear", floats(0.1), x=BYTES),
        case("DequantizeLinear", floats([0.1]), np.uint8([200]), x=BYTES.view(np.uint8)),
        case("DequantizeLinear", np.float16(0.01), x=BYTES.astype(np.int32) * 1000),
        case("DequantizeLinear", noise(4), np.int8([1, -9, 100, 0]), x=BYTES),
        case("DequantizeLinear", noise(7), np.arange(7, dtype=np.int8), x=BYTES, axis=-2),
        case("DequantizeLinear", floats(0.1), x=BYTES, block_size=0, output_dtype=0, opset=23),
    ],
    "GlobalAveragePool": [case("GlobalAveragePool", x=x) for x in (X, X[0], X[None])],
    "HardSigmoid": [case("HardSigmoid", **options) for options in varied(alpha=[None, 0.4], beta=[None, 0.1])],
    "LeakyRelu": [case("LeakyRelu"), case("LeakyRelu", alpha=0.3)],
    "MaxPool": [
        *(
            case("MaxPool", x=X[:1, :2], **padding, **rest)
            for padding in PADDINGS
            for rest in varied(**WINDOWS, ceil_mode=[None, 1], dilations=[None, [2, 1]])
        ),
        *(case("MaxPool", x=X[:1, :2], **padding, **rest) for padding in AUTOMATIC for rest in varied(**WINDOWS)),
        case("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[2, 2, 2, 2], storage_order=1),
    ],
    "Pad": [
        *(
            case("Pad", *inputs, **options)
            for inputs in ([[0, 1, 2, 3, 1, 0, 4, 0]], [[1, 2, 9, 0], None, [-1, 2]], [[1, 2], floats(7), [1]])
            for options in varied(mode=[None, "constant", "reflect", "edge", "wrap"])
        ),
        case("Pad", [23, 2], None, [3], mode="wrap"),
    ],
    "QuantizeLinear": [
        case("QuantizeLinear", floats(0.02)),
        case("QuantizeLinear", floats(1), np.int8(3), x=floats([-300, -1.5, -0.5, 0.5, 1.5, 2.5, 300]), saturate=0),
        case("QuantizeLinear", noise(4) ** 2, np.uint8([0, 9, 128, 255])),
        case("QuantizeLinear", noise(7) ** 2, np.arange(7, dtype=np.int8), axis=-2),
        case("QuantizeLinear", floats(0.1), block_size=0, output_dtype=0, precision=0, opset=23),
    ],
    "ReduceMean": [
        *(
            case("ReduceMean", *axes, **options)
            for axes in ([], [np.zeros(0, int)], [[1]], [[-1, 2]])
            for options in varied(keepdims=[None, 0], noop_with_empty_axes=[None, 1])
        ),
        case("ReduceMean", axes=[2, 3], opset=13),
    ],
    "Reshape": [case("Reshape", [0, -1, 0]), case("Reshape", [0, 3], x=X[:, :0], allowzero=1)],
    "Resize": [
        *(
            case("Resize", None, *target, x=SMALL, **sampling, **transform)
            for target in ([floats([1, 1, 2, 4])], [floats([1, 1, 0.625, 1.5])], [None, [1, 3, 7, 2]])
            for sampling in SAMPLINGS
            for transform in varied(coordinate_transformation_mode=TRANSFORMS)
        ),
        case("Resize", None, floats([3, 0.5]), axes=[3, 1], antialias=0, extrapolation_value=9.0),
        case("Resize", None, None, [1, 5], axes=[2, 3], mode="linear", keep_aspect_ratio_policy="stretch"),
        case("Resize", floats([]), floats([1, 1, 2]), x=X[0], opset=11),
    ],
    "Shape": [case("Shape", **options) for options in varied(start=[None, 1, -1], end=[None, 3, -1, 9])],
    "Slice": [
        case("Slice", [1, -3], [FAR, -1]),
        case("Slice", [1, 0], [9, 99], [-1, 2], [3, 2]),
        case("Slice", [0], [2], None, [2]),
        case("Slice", [-1, 5], [-FAR, 1], [3, 2], [-1, -3]),
        case("Slice", [FAR], [-FAR], [1], [-2]),
        case("Slice", [3, 1], [1, 3], [2, 3], [1, -1]),
    ],
    "Split": [
        case("Split", outputs=2, num_outputs=2),
        case("Split", outputs=3, num_outputs=3, axis=-1),
        case("Split", outputs=3, num_outputs=3, axis=1),
        case("Split", [1, 0, 6], outputs=3, axis=2),
        case("Split", outputs=2, axis=1, opset=13),
    ],
    "Squeeze": [case("Squeeze", *axes, x=X[:1, :, :1]) for axes in ([], [[0]], [[-2, 0]])],
    "Transpose": [case("Transpose"), case("Transpose", perm=[0, 2, 3, 1])],
}
CASES |= {
    "ConvTranspose": [
        case("ConvTranspose", noise(2, 3, 2, 2), noise(3), x=SMALL, strides=[2, 2], kernel_shape=[2, 2], group=1),
        case("ConvTranspose", noise(2, 3, 3, 2), x=SMALL, strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 1]),
        case("ConvTranspose", noise(2, 3, 2, 2), x=SMALL, dilations=[2, 1], auto_pad="NOTSET"),
    ],
    "Exp": [case("Exp")],
    "Expand": [case("Expand", shape, x=X[:, :, :1]) for shape in ([1, 1, 3, 1], [2, 1, 1, 1, 10])],
    "Gather": [case("Gather", 1), case("Gather", [[0, -1], [2, 2]], axis=-2)],
    "MatMul": [case("MatMul", noise(10, 3)), case("MatMul", noise(2, 1, 10, 5))],
    "Neg": [case("Neg")],
    "PRelu": [case("PRelu", noise(4, 1, 1))],
    "Pow": [case("Pow", floats(2)), case("Pow", 3), case("Pow", noise(10) / 4, x=np.abs(X))],
    "Softmax": [case("Softmax"), case("Softmax", axis=1)],
    "Sqrt": [case("Sqrt", x=np.abs(X))],
    "Unsqueeze": [case("Unsqueeze", [0]), case("Unsqueeze", [-1, 1])],
}
CASES |= {
    kind: [
        case(kind),
        case(kind, [1, -1], keepdims=0),
        case(kind, noop_with_empty_axes=1),
        case(kind, axes=[2], opset=11),
    ]
    for kind in ("ReduceMax", "ReduceSum")
}


class NoCopies(TorchDispatchMode):
    """Fails on whatever a CUDA graph could not capture. Reading a value of the "meta" device fails by itself."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is torch.ops.aten._convolution.default:  # torch 2.11 has no "meta" kernel for it
            function, arguments = torch.ops.aten.convolution.default, arguments[:9]
        result = function(*arguments, **(options or {}))
        tensors = [value for value in tree_leaves((arguments, options, result)) if isinstance(value, torch.Tensor)]
        is_arithmetic = function.overloadpacket.__name__ in ("add", "div", "mul", "sub")
        assert len({tensor.device for tensor in tensors if tensor.ndim or not is_arithmetic}) <= 1, function
        return result


def check(model, x, wanted=None):
    check_supported(model, "this test")
    wanted = wanted or ReferenceEvaluator(model).run(None, {"x": x})
    found, nodes = (
        TorchInterpreter(model).run(torch.from_numpy(x)),
        [helper.printable_node(n) for n in model.graph.node],
    )
    program, stand_in = TorchInterpreter(model, "meta"), torch.from_numpy(x).to("meta")
    with NoCopies():
        captured = program.run(stand_in)
    for tensor, ghost, array in zip(found, captured, wanted, strict=True):
        assert (tensor.shape, ghost.shape) == (array.shape, array.shape), nodes
        assert str(tensor.dtype) == f"torch.{array.dtype}", nodes
        np.testing.assert_allclose(tensor.double(), array.astype(float), 1e-4, 1e-4, False, str(nodes))


def is_beyond_the_reference(model):
    """Pools on which onnx.reference departs from ONNX's own formulas, and from every runtime."""
    node = model.graph.node[0]
    a = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "MaxPool":
        return a.get("auto_pad") == b"SAME_LOWER" or ("pads" in a and not {"strides", "dilations"} & set(a))
    return node.op_type == "AveragePool" and "ceil_mode" in a and "strides" in a


@pytest.mark.slow
@pytest.mark.parametrize("kind", OPERATORS)
def test_an_operator_agrees_with_the_reference(kind):
    for model, x in CASES[kind]:
        if not is_beyond_the_reference(model):
            check(model, x)


@pytest.mark.skipif(not is_installed("onnxruntime"), reason="onnxruntime is not installed")
@pytest.mark.parametrize("kind", ["AveragePool", "MaxPool"])
def test_a_pool_agrees_with_onnx_runtime(kind):
    for model, x in CASES[kind]:
        session = import_onnxruntime().InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        check(model, x, session.run(None, {"x": x}))


@pytest.mark.parametrize("kind", OPERATORS)
def test_every_accepted_attribute_and_every_input_has_a_case(kind):
    nodes = [model.graph.node[0] for model, _ in CASES[kind]]
    assert {attribute.name for node in nodes for attribute in node.attribute} == set(ATTRIBUTES.get(kind, ()))
    given = {index for node in nodes for index, name in enumerate(node.input) if name}
    assert given >= set(range(len(onnx.defs.get_schema(kind).inputs)))


def test_negative_pads_crop_first():
    check(*case("Pad", [-1, 2], None, [3]), [np.pad(X[..., 1:], [(0, 0)] * 3 + [(0, 2)])])
    check(*case("Pad", [9, -2], None, [3], mode="wrap"), [np.pad(X[..., :-2], [(0, 0)] * 3 + [(9, 0)], "wrap")])


def chain(*steps, **constants):
    """Each step is an operator, its inputs, its output and its attributes."""
    nodes = [helper.make_node(kind, inputs.split(), [output], **options) for kind, inputs, output, options in steps]
    return graph(X, nodes, constants), X


WIDTH = [("Shape", "x", "width", {"start": 3}), ("Cast", "width", "w", {"to": TensorProto.FLOAT})]


@pytest.mark.parametrize(
    "example",
    [
        chain(
            ("Shape", "x", "n", {"end": 1}), ("Concat", "n c", "s", {"axis": 0}), ("Reshape", "x s", "y", {}), c=[-1]
        ),
        chain(("Cast", "c", "f", {"to": TensorProto.FLOAT}), ("Mul", "x f", "y", {}), c=np.arange(10)),
        chain(("Clip", "x c", "low", {}), ("Add", "low c", "y", {}), c=floats([1])),
        chain(*WIDTH, ("Squeeze", "w", "scalar", {}), ("Div", "x scalar", "y", {})),
    ],
)
def test_shapes_stay_on_the_host_and_the_rest_on_the_device(example):
    check(*example)


@pytest.mark.parametrize(
    ("example", "named"),
    [
        (case("Erf"), "Erf"),
        (case("Relu", domain="mine"), "mine.Relu"),
        (case("Relu", alpha=0.1), "Relu with alpha"),
        (case("Resize", floats([1, 1, 2, 2]), opset=10), "opset 10"),
        (case("Softmax", opset=11), "Softmax from before opset 13"),
        (case("Squeeze", axes=[0], opset=11), "Squeeze with axes"),
        (case("Split", split=[1, 1], outputs=2, opset=11), "Split with split"),
        (case("AveragePool", kernel_shape=[2, 2], dilations=[2, 2]), "AveragePool with dilations=[2, 2]"),
        (case("MaxPool", kernel_shape=[2, 2], outputs=2), "MaxPool with more than one output"),
        (case("Conv", noise(1, 7, 3), x=X[0]), "Conv over other than two dimensions"),
        (case("MaxPool", kernel_shape=[2, 2], x=BYTES), "MaxPool of integers"),
        (case("BatchNormalization", *noise(4, 4), training_mode=1), "training_mode=1"),
        (case("Cast", to=TensorProto.FLOAT8E5M2), "FLOAT8E5M2"),
        (case("QuantizeLinear", floats(1), np.uint16(0), opset=21), "UINT16 values"),
        (case("QuantizeLinear", floats(1), output_dtype=TensorProto.INT8, opset=21), "output_dtype=3"),
        (case("DequantizeLinear", noise(2, 2, 7, 10), x=BYTES, block_size=2, opset=21), "block_size=2"),
        (case("Resize", None, floats([1, 1, 0.5, 0.5]), mode="linear", antialias=1), "Resize with antialias=1"),
        (case("Resize", None, None, [2, 4, 3, 3], keep_aspect_ratio_policy="not_larger"), "policy=not_larger"),
        (case("Resize", noise(8), noise(4), coordinate_transformation_mode="tf_crop_and_resize"), "=tf_crop_and"),
        (chain(("ReduceMean", "x", "m", {"keepdims": 0}), ("Clip", "x m", "y", {})), "Clip with its input 'min'"),
        (chain(*WIDTH, ("Div", "x w", "y", {})), "Div of pixels with values computed from a shape"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(example, named):
    with pytest.raises(YolortError, match="which the cuda backend does not support") as refusal:
        check_supported(example[0], "the cuda backend")
    assert named in str(refusal.value)


def test_what_is_accepted_is_what_is_implemented():
    assert (set(ATTRIBUTES), set(TYPES)) == (set(OPERATORS), set(TORCH_TYPES))
