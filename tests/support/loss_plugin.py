"""The loss plugin in a TensorRT engine of its own."""

import torch
from onnx import TensorProto, helper

from yolort.backends.cuda_graph.stream import CudaStream
from yolort.backends.tensorrt.builder import build_engine
from yolort.backends.tensorrt.libraries import FULL
from yolort.backends.tensorrt.network import LoadedEngine
from yolort.backends.tensorrt.plugins import add_node, load_plugins
from yolort.graph.writer import batched


def loss_model(spec, head_shapes, truths, config):
    """The loss layer alone. Its outputs are the terms, the counts and a gradient for each head."""
    inputs = [batched(f"head{index}", shape) for index, shape in enumerate(head_shapes)]
    outputs = [batched("terms", [3]), batched("counts", [3], TensorProto.INT32)]
    outputs += [batched(f"gradient{index}", shape) for index, shape in enumerate(head_shapes)]
    graph = helper.make_graph([], "loss", [*inputs, batched("truths", [truths, 6])], outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    params = config.packed(config.prior_images)
    add_node(model, spec, "YolortRegionLoss", ["truths"], [output.name for output in outputs], params=params)
    return model


def plugin_terms(heads, truths, spec, config, gpu):
    """One image's loss terms."""
    load_plugins()
    with (stream := CudaStream(gpu.number)).active():
        model = loss_model(spec, [head.shape[1:] for head in heads], truths.shape[1], config)
        loaded = LoadedEngine(FULL, build_engine(model, FULL, gpu, 1))
        inputs = {f"head{i}": head.cuda().contiguous() for i, head in enumerate(heads)} | {"truths": truths.cuda()}
        context = loaded.engine.create_execution_context()
        tensors = loaded.attach(context, inputs, torch.device("cuda", gpu.number))
        loaded.check(context.execute_async_v3(stream.handle), "run the loss")
        return tensors["terms"].cpu()
