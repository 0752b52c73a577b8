"""Which values of an ONNX graph stay on the host.

Shapes, and the inputs that give sizes or axes, are read in Python. On the device, reading them would wait for it.
"""

import onnx

HOST_INPUTS = {
    "Clip": (1, 2),
    "Expand": (1,),
    "Pad": (1, 2, 3),
    "ReduceMax": (1,),
    "ReduceMean": (1,),
    "ReduceSum": (1,),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Squeeze": (1,),
    "Unsqueeze": (1,),
}


def host_inputs(node: onnx.NodeProto) -> list[str]:
    return [name for i, name in enumerate(node.input) if name and i in HOST_INPUTS.get(node.op_type, ())]


def operands(node: onnx.NodeProto) -> list[str]:
    """The inputs that a node computes with, which must lie where its outputs do."""
    if node.op_type == "Shape":
        return []
    return [name for i, name in enumerate(node.input) if name and i not in HOST_INPUTS.get(node.op_type, ())]


def values_on_host(graph: onnx.GraphProto) -> set[str]:
    """Shapes, sizes and axes, with the constants and the arithmetic that lead to or from them."""
    from_pixels = {graph.input[0].name}
    for node in graph.node:
        if from_pixels.intersection(operands(node)):
            from_pixels.update(node.output)
    on_host = {name for node in graph.node for name in host_inputs(node)} - from_pixels
    on_host |= {node.output[0] for node in graph.node if node.op_type == "Shape"}
    others = [{*operands(node), *node.output} for node in graph.node if from_pixels.isdisjoint(node.output)]
    while joined := [values for values in others if values & on_host and values - on_host]:
        on_host.update(*joined)
    return on_host
