"""The ordered passes that give a model its canonical form, whichever source, exporter and opset it comes from."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer, version_converter
from onnxscript.rewriter.rules.common import fuse_hardswish_rules

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.graph import fusion
from yolort.graph.nodes import attributes, insert_before, rewrite, shape_of
from yolort.graph.writer import OPSET

# The one form of a Resize that repeats each pixel.
REPEAT = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}

for _library in "onnx_ir", "onnxscript":  # they warn of each thing that they leave as it is
    logging.getLogger(_library).addHandler(logging.NullHandler())


def canonicalise(model: onnx.ModelProto, shape: Sequence[int | str], outputs: Sequence[str] = ()) -> ir.Model:
    """The model in opset 18, with constants folded, nodes fused, and every shape that follows from the input's.

    A value keeps its name. Where nodes are fused, the result has the name of the last.

    Args:
        outputs: values to end at, in place of the model's own outputs.
    """
    result = ir.from_proto(model)
    common.RemoveInitializersFromInputsPass()(result)
    graph = result.graph
    values = {value.name: value for node in graph for value in node.outputs}
    for value in values.values():  # an edited file keeps stale shapes, and a half-precision one has been widened
        value.shape = None
        value.type = None
    graph.inputs[0].shape = ir.Shape(shape)
    graph.outputs[:] = [values[name] for name in outputs] or list(graph.outputs)
    try:
        for run in PASSES:
            run(result)
    except (ir.passes.PassError, RuntimeError, ValueError, TypeError, LookupError) as error:
        raise YolortError(f"its graph is not valid ONNX ({error.__cause__ or error}). Export it again.") from error
    return result


def _each_node(function: Callable[[ir.Node], None]) -> Callable[[ir.Model], None]:
    def run(model: ir.Model) -> None:
        for node in model.graph:
            function(node)
        common.RemoveUnusedNodesPass()(model)

    return run


def _fold_constants(model: ir.Model) -> None:
    """It also infers shapes, and removes nodes that do nothing."""
    names = {value: value.name for node in model.graph for value in node.outputs}
    optimizer.fold_constants(
        model, onnx_shape_inference=True, output_size_limit=limits.TENSOR_BYTES // 8, should_fold=lambda node: True
    )
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.RemoveUnusedNodesPass()(model)
    for value in model.graph.outputs:  # the input of an Identity that was an output has taken over its name
        value.name = names.get(value, value.name)


def _convert_opset(model: ir.Model) -> None:
    """A later opset means the same by a detector's operators. `write_model` refuses an attribute that is new."""
    opset = model.opset_imports.get("", OPSET)
    if opset < OPSET:
        for node in model.graph:
            if node.op_type in ("Resize", "Upsample") and opset < 11:  # ONNX's converter changes how these sample
                node.domain = "yolort"
        model.opset_imports["yolort"] = 1
        version_converter.convert_version(model, OPSET, fallback=True)
        if model.opset_imports[""] != OPSET:
            raise YolortError(f"its opset, {opset}, cannot be converted to {OPSET}. Export it with opset {OPSET}.")
    model.graph.opset_imports.clear()
    model.opset_imports[""] = OPSET
    for node in model.graph:
        if node.domain == "yolort":
            node.domain = ""
            rewrite(node, "Resize", node.inputs[0], **REPEAT | {"mode": attributes(node).get("mode", "nearest")})
        if node.op_type == "Swish":
            x = node.inputs[0]
            alpha = np.float32(attributes(node).get("alpha", 1))
            scaled = x if alpha == 1 else insert_before(node, "Mul", x, alpha)
            rewrite(node, "Mul", x, insert_before(node, "Sigmoid", scaled))
        if node.op_type == "AveragePool" and set(attributes(node).get("dilations", ())) == {1}:
            del node.attributes["dilations"]
        for no_effect in "saturate", "round_mode":
            node.attributes.pop(no_effect, None)


def _state_resize(node: ir.Node) -> None:
    """A Resize gives its scales and not its sizes, and one that repeats pixels says so in one way."""
    if node.op_type != "Resize" or not (shape_of(node.inputs[0]) and shape_of(node.outputs[0])):
        return
    factors = np.divide(shape_of(node.outputs[0]), shape_of(node.inputs[0]))
    options = attributes(node)
    transform = options.get("coordinate_transformation_mode", "half_pixel")
    rounding = options.get("nearest_mode", "round_prefer_floor")
    if transform == "asymmetric":
        repeats = rounding == "floor" or (rounding == "round_prefer_floor" and factors.max() <= 2)
    else:
        repeats = transform in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    if options.get("mode", "nearest") == "nearest" and repeats and (factors % 1 == 0).all():
        options = dict(REPEAT)
    for stated_by_scales in "axes", "keep_aspect_ratio_policy":
        options.pop(stated_by_scales, None)
    scales = factors.astype(np.float32)
    scales = np.where(scales < factors, np.nextafter(scales, np.float32(np.inf)), scales)  # or the last row is lost
    rewrite(node, "Resize", node.inputs[0], None, scales, **options)


PASSES: list[Callable[[ir.Model], object]] = [
    common.RemoveUnusedNodesPass(),
    _fold_constants,
    _convert_opset,
    _each_node(_state_resize),
    _fold_constants,
    fuse_hardswish_rules().apply_to_model,
    _each_node(fusion.fuse_mish),
    _each_node(fusion.fuse_softmax),
    _each_node(fusion.fold_affine),
    _each_node(fusion.fuse_focus),
    _each_node(fusion.fold_grey),
]
