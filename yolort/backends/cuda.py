"""The cuda backend: yolort's own layers, and cuDNN through torch, in a CUDA graph."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from yolort.backends.backend import Backend, built_for
from yolort.common.console import log
from yolort.core.driver import Gpu
from yolort.core.installation import version_of
from yolort.core.interfaces import Engine
from yolort.core.plan import Plan, PlanInfo

if TYPE_CHECKING:
    import onnx


class CudaBackend(Backend):
    name = "cuda"
    title = "cuDNN"
    precisions = "fp32", "fp16", "bf16"

    def compile(self, path: Path, graph: "onnx.ModelProto", info: PlanInfo, gpu: Gpu | None) -> Plan:
        from yolort.graph.lowering import UnsupportedError, lower
        from yolort.graph.precision import with_precision
        from yolort.graph.support import check_supported

        typed = with_precision(graph, info.precision)
        try:
            if info.precision == "bf16":
                raise UnsupportedError("bf16 tensors, which the fused epilogue does not take")
            lower(typed)
        except UnsupportedError as error:
            check_supported(typed, "the cuda backend")
            log.info("torch runs the network node by node, since it has %s.", error)
        info = replace(info, built_for=built_for("torch", version_of("torch"), gpu))
        return Plan(path, info, typed.SerializeToString())

    def open(self, plan: Plan, gpu: Gpu | None, threads: int) -> Engine:
        from yolort.backends.cuda_graph.engine import open_gpu_engine
        from yolort.backends.cuda_network.network import open_network

        assert gpu
        return open_gpu_engine(plan, gpu, open_network)
