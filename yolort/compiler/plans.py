"""From an ONNX graph to one backend's plan."""

import contextlib
import copy
import datetime
from dataclasses import replace
from pathlib import Path

import onnx
import torch

import yolort
from yolort.compiler.choose import Choice
from yolort.compiler.to_onnx import with_precision
from yolort.console import log
from yolort.runtime.installation import version_of
from yolort.runtime.onnx_ops import check_supported
from yolort.runtime.plan import Description, Plan, record_path


def compile_plan(path: Path, graph: onnx.ModelProto, description: Description, choice: Choice) -> Plan:
    """In memory. `graph` is float32, with Q/DQ nodes where the precision is int8."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
    description = replace(description, built=f"{now} by yolort {yolort.__version__}")
    if choice.backend == "cpu":  # OpenVINO takes its precision as a setting, so the plan runs on any processor
        return Plan(path, description, graph.SerializeToString())
    typed = with_precision(graph, "fp16" if description.is_half else description.precision)
    if choice.backend == "cuda":
        check_supported(typed, "the cuda backend")
        return Plan(path, description, typed.SerializeToString())

    from yolort.runtime.gpu import builder, plugin_library, plugins, tensorrt

    if choice.runtime == tensorrt.FULL:
        if reason := plugin_library.why_no_plugins(description.built_for["version"]):
            log.info("The engine ends at the heads and yolort's kernels follow it, since %s.", reason)
        else:
            plugins.load_plugins()
            description, typed = replace(description, plugins=True), copy.deepcopy(typed)
            plugins.append_postprocessing(typed, description.spec, description.max_det)
    name = description.as_network_name()
    with torch.cuda.device(choice.gpu.number) if choice.gpu else contextlib.nullcontext():
        engine = builder.build_engine(typed, choice.runtime, choice.gpu, description.batch, name)
    if name.encode() not in engine:
        log.warning("This TensorRT hides the plan's description, so keep %s beside the plan.", record_path(path))
    return Plan(path, description, engine)


def built_for(choice: Choice) -> dict[str, str]:
    if choice.backend == "tensorrt":
        from yolort.runtime.gpu.tensorrt import library

        version = library(choice.runtime)[0].__version__
    else:
        version = version_of(choice.runtime) or ""
    gpu = {"gpu": str(choice.gpu), "capability": "{}.{}".format(*choice.gpu.capability)} if choice.gpu else {}
    return {"runtime": choice.runtime, "version": version, **gpu}
