"""The tensorrt backend, with a row for each of its two runtimes."""

import contextlib
import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from yolort.backends.backend import Backend, built_for
from yolort.backends.tensorrt import libraries
from yolort.backends.tensorrt.libraries import FULL, RTX, TITLES
from yolort.backends.tensorrt.plugin_library import why_no_plugins
from yolort.common.console import log
from yolort.core.devices import Device, Obstacle
from yolort.core.driver import Gpu
from yolort.core.installation import is_installed
from yolort.core.interfaces import Engine
from yolort.core.plan import Plan, PlanInfo, record_path

if TYPE_CHECKING:
    import onnx


class _Common(Backend):
    name = "tensorrt"
    narrow_sums = ("fp16",)
    runtime: str  # the module

    def is_installed(self) -> bool:
        return is_installed(self.runtime)

    def why_not_on(self, gpu: Gpu) -> Obstacle | None:
        return libraries.obstacle(self.runtime, gpu) or libraries.why_no_builder(self.runtime)

    def owns(self, info: PlanInfo) -> bool:
        return super().owns(info) and info.built_for.get("runtime") == self.runtime

    def why_not_run(self, info: PlanInfo, gpu: Gpu) -> str | None:
        obstacle = libraries.obstacle(self.runtime, gpu)
        return f"it needs {self.title} {info.built_for.get('version')}, but {obstacle}" if obstacle else None

    def _with_plugins(self, graph: "onnx.ModelProto", info: PlanInfo) -> tuple["onnx.ModelProto", PlanInfo]:
        return graph, info

    def compile(self, path: Path, graph: "onnx.ModelProto", info: PlanInfo, gpu: Gpu | None) -> Plan:
        import torch

        from yolort.backends.tensorrt.builder import build_engine
        from yolort.graph.precision import with_precision

        info = replace(info, built_for=built_for(self.runtime, libraries.library(self.runtime)[0].__version__, gpu))
        info = replace(info, batch_1_profile=info.batch > 1)
        typed, info = self._with_plugins(with_precision(graph, "fp16" if info.is_half else info.precision), info)
        with torch.cuda.device(gpu.number) if gpu else contextlib.nullcontext():
            engine = build_engine(typed, self.runtime, gpu, info.batch, name := info.as_network_name())
        if name.encode() not in engine:
            log.warning("This TensorRT hides the plan's description, so keep %s beside the plan.", record_path(path))
        return Plan(path, info, engine)

    def open(self, plan: Plan, gpu: Gpu | None, threads: int) -> Engine:
        from yolort.backends.cuda_graph.engine import open_gpu_engine
        from yolort.backends.tensorrt.network import TensorRtNetwork

        assert gpu
        return open_gpu_engine(plan, gpu, lambda plan, device: TensorRtNetwork(plan))


class TensorRtBackend(_Common):
    runtime, title = FULL, TITLES[FULL]

    def why_not_build(self, device: Device) -> Obstacle | None:
        if obstacle := libraries.obstacle(FULL, device.gpu):
            return obstacle
        if no_gpu := device.obstacle:
            return Obstacle(f"TensorRT builds on the GPU that it is for, and {no_gpu.reason}", no_gpu.remedy)
        return None

    def why_not_run(self, info: PlanInfo, gpu: Gpu) -> str | None:
        """TensorRT itself has the last word when the engine is loaded."""
        if reason := super().why_not_run(info, gpu):
            return reason
        if (version := libraries.library(FULL)[0].__version__) != info.built_for.get("version"):
            return f"it was built with TensorRT {info.built_for.get('version')}, and this is {version}"
        if "{}.{}".format(*gpu.capability) != info.built_for.get("capability"):
            return f"it was built for {info.built_for.get('gpu')}, and this is {gpu}"
        if info.plugins and (reason := why_no_plugins(version)):
            return f"it needs yolort's plugins, but {reason}"
        return None

    def _with_plugins(self, graph: "onnx.ModelProto", info: PlanInfo) -> tuple["onnx.ModelProto", PlanInfo]:
        from yolort.backends.tensorrt import plugins

        if reason := why_no_plugins(info.built_for["version"]):
            log.info("The engine ends at the heads and yolort's kernels follow it, since %s.", reason)
            return graph, info
        plugins.load_plugins()
        plugins.append_postprocessing(graph := copy.deepcopy(graph), info.spec, info.max_det)
        return graph, replace(info, plugins=True, nms_indices=True)


class TensorRtRtxBackend(_Common):
    """It builds with no GPU, and so also for another machine's. It has no plugins."""

    runtime, title, other_names = RTX, TITLES[RTX], ("tensorrt-rtx",)

    def why_not_build(self, device: Device) -> Obstacle | None:
        return libraries.obstacle(RTX, None)
