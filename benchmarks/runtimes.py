"""Other CPU runtimes of a network alone. Each binds an ONNX graph to one input, and returns the call that runs it."""

import ctypes
import importlib
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from benchmarks.peers import silenced
from benchmarks.torch_peers import import_onnxruntime, require
from yolort.backends.openvino.importing import import_openvino
from yolort.backends.openvino.network import core
from yolort.core.threads import thread_count

Run: TypeAlias = Callable[[], Sequence[Any]]  # gives the heads, as anything that NumPy reads


def save_for_one_image(graph: onnx.ModelProto, path: Path) -> Path:
    (fixed := onnx.ModelProto()).CopyFrom(graph)
    del fixed.graph.value_info[:]
    for value in (*fixed.graph.input, *fixed.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(fixed, path)
    return path


def openvino(file: Path, image: np.ndarray, precision: str) -> Run:
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    request = core().compile_model(file, "CPU", config).create_infer_request()
    request.set_input_tensor(import_openvino().Tensor(image, shared_memory=True))
    return lambda: request.infer(share_outputs=True).to_tuple()


def onnx_runtime(file: Path, image: np.ndarray) -> Run:
    require("onnxruntime")
    options = import_onnxruntime().SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = import_onnxruntime().InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"images": image})


def ncnn(file: Path, image: np.ndarray, precision: str) -> Run:
    require("ncnn")
    require("pnnx")
    if not (layers := file.with_suffix(".ncnn.param")).exists():
        convert = [importlib.import_module("pnnx").EXEC_PATH, file.name, "fp16=0"]
        subprocess.run(convert, cwd=file.parent, check=True, capture_output=True)
    library = importlib.import_module("ncnn")
    net = library.Net()
    net.opt.num_threads, net.opt.use_bf16_storage = thread_count(None), precision == "bf16"
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.load_param(str(layers))
    net.load_model(str(layers.with_suffix(".bin")))

    def run() -> list[Any]:
        with net.create_extractor() as extractor:
            extractor.input("in0", library.Mat(image[0]))
            return [extractor.extract(f"out{number}")[1] for number in range(len(net.output_names()))]

    return run


def mnn(file: Path, image: np.ndarray) -> Run:
    """Converted by its extension module, since the `mnnconvert` command reports its use to the makers."""
    require("MNN")
    converted, outputs = str(file.with_suffix(".mnn")), [value.name for value in onnx.load(file).graph.output]
    with silenced(1):
        library = importlib.import_module("MNN")
        importlib.import_module("_tools").mnnconvert(
            ["", "-f", "ONNX", "--modelFile", str(file), "--MNNModel", converted]
        )
        manager = library.nn.create_runtime_manager(({"numThread": thread_count(None), "precision": "high"},))
        net = library.nn.load_module_from_file(converted, ["images"], outputs, runtime_manager=manager)
        ctypes.CDLL(None).fflush(None)
    pixels = library.expr.const(image, list(image.shape), library.expr.NCHW)
    return lambda: [library.expr.convert(head, library.expr.NCHW).read() for head in net.forward([pixels])]
