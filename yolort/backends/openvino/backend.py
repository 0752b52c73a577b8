"""The openvino backend."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from yolort.backends.backend import Backend, built_for
from yolort.backends.host_engine import HostEngine
from yolort.backends.openvino import network
from yolort.core.driver import Gpu
from yolort.core.installation import version_of
from yolort.core.interfaces import Engine, HostNetwork
from yolort.core.plan import Plan, PlanInfo

if TYPE_CHECKING:
    import onnx


class OpenVinoBackend(Backend):
    name = "openvino"
    title = "OpenVINO"
    on_gpu = False
    compiles_quickly = True
    # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights can overflow. 7 bits are safe on any CPU.
    symmetric_int8 = False
    largest_int8_weight = 63

    def default_precisions(self) -> list[str]:
        return ["bf16", "fp32"] if "bf16" in network.native_precisions() else ["fp32"]

    def compile(self, path: Path, graph: "onnx.ModelProto", info: PlanInfo, gpu: Gpu | None) -> Plan:
        """It has no int16. It keeps one input size, since each new shape would take it far longer than a frame."""
        precision = "fp32" if info.precision == "int16" else info.precision
        runtime = built_for("openvino", version_of("openvino"), None)
        return Plan(path, replace(info, precision=precision, built_for=runtime, stride=0), graph.SerializeToString())

    def open_network(self, plan: Plan, threads: int) -> HostNetwork:
        if not network.is_forked():
            return network.open_network(plan, threads)
        from yolort.backends.openvino import process  # here, since it adds to every program's start and memory

        return process.open_network(plan, threads)

    def open(self, plan: Plan, gpu: Gpu | None, threads: int) -> Engine:
        return HostEngine(plan, self.open_network(plan, threads))
