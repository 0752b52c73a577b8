"""The cpu backend."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from yolort.backends.backend import Backend, built_for
from yolort.backends.host_engine import HostEngine
from yolort.backends.openvino import network as openvino
from yolort.backends.openvino import process as openvino_process
from yolort.core.driver import Gpu
from yolort.core.installation import version_of
from yolort.core.interfaces import Engine
from yolort.core.plan import Plan, PlanInfo

if TYPE_CHECKING:
    import onnx


class CpuBackend(Backend):
    name, title, on_gpu = "cpu", "the CPU", False
    # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights can overflow. 7 bits are safe on any CPU.
    symmetric_int8, largest_int8_weight, compiles_quickly = False, 63, True

    def default_precisions(self) -> list[str]:
        return ["bf16", "fp32"] if "bf16" in openvino.native_precisions() else ["fp32"]

    def compile(self, path: Path, graph: "onnx.ModelProto", info: PlanInfo, gpu: Gpu | None) -> Plan:
        """The weights stay in fp32 and the precision is a setting, so the plan runs on any processor."""
        info = replace(info, built_for=built_for("openvino", version_of("openvino"), None))
        return Plan(path, info, graph.SerializeToString())

    def open(self, plan: Plan, gpu: Gpu | None, threads: int) -> Engine:
        open_network = openvino_process.open_network if openvino.is_forked() else openvino.open_network
        return HostEngine(plan, open_network(plan, threads))
