"""The cpu backend. Its network runs on yolort's own kernels or on OpenVINO, whichever the build found faster."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import yolort
from yolort.backends.backend import Backend, built_for
from yolort.backends.host_engine import HostEngine
from yolort.backends.native import network as native
from yolort.backends.openvino import network as openvino
from yolort.backends.openvino import process as openvino_process
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.driver import Gpu
from yolort.core.installation import version_of
from yolort.core.interfaces import Engine, HostNetwork
from yolort.core.plan import PRECISIONS, Plan, PlanInfo
from yolort.core.threads import thread_count
from yolort.core.timing import measure

if TYPE_CHECKING:
    import onnx

_TIMING_SECONDS = 0.1
_CLEAR_LEAD = 1.1  # which OpenVINO needs, so that noise does not choose, and since it takes longer to start


class CpuBackend(Backend):
    name, title, on_gpu, precisions = "cpu", "the CPU", False, PRECISIONS
    # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights can overflow. 7 bits are safe on any CPU.
    symmetric_int8, largest_int8_weight, compiles_quickly = False, 63, True

    def default_precisions(self) -> list[str]:
        if not (instructions := native.instruction_set()):
            return ["bf16", "fp32"] if "bf16" in openvino.native_precisions() else ["fp32"]
        return ["bf16", "int16", "fp32"] if instructions == native.WITH_BF16 else ["int16", "fp32"]

    def compile(self, path: Path, graph: "onnx.ModelProto", info: PlanInfo, gpu: Gpu | None) -> Plan:
        """The weights stay in fp32 and the precision is a setting, so the plan runs on any processor."""
        from yolort.backends.native.schedule import UnsupportedError, schedule

        payload, precision = graph.SerializeToString(), "fp32" if info.precision == "int16" else info.precision
        runtime = built_for("openvino", version_of("openvino"), None)
        on_openvino = Plan(path, replace(info, precision=precision, built_for=runtime), payload)
        if precision == "int8" or not native.instruction_set():
            return on_openvino
        own = Plan(path, replace(info, built_for=built_for("yolort", yolort.__version__, None)), payload)
        try:
            own = replace(own, program=schedule(graph, payload))
            network = open_network(own, thread_count(None))
        except UnsupportedError as error:
            log.info("OpenVINO runs the network, since it has %s.", error)
            return on_openvino
        except YolortError:  # it is past one of the kernels' own limits
            log.info("OpenVINO runs the network, since it is too large for yolort's kernels.")
            return on_openvino
        own_ms, openvino_ms = milliseconds([network, open_network(on_openvino, thread_count(None))])
        log.info("The network takes %.3g ms on yolort's kernels, and %.3g ms on OpenVINO.", own_ms, openvino_ms)
        return on_openvino if openvino_ms * _CLEAR_LEAD < own_ms else own

    def executor(self, plan: Plan) -> str:
        instructions = native.instruction_set()
        return native.title(instructions) if plan.program and instructions else "OpenVINO"

    def open(self, plan: Plan, gpu: Gpu | None, threads: int) -> Engine:
        return HostEngine(plan, open_network(plan, threads))


def open_network(plan: Plan, threads: int) -> HostNetwork:
    if plan.program and (instructions := native.instruction_set()):
        return native.open_network(plan, instructions, threads)
    return (openvino_process if openvino.is_forked() else openvino).open_network(plan, threads)


def milliseconds(networks: list[HostNetwork]) -> list[float]:
    """Of one frame on each."""
    steps = [network.steps[0] for network in networks]
    for step in steps:
        step.input.fill(0.5)
    timings = measure({str(number): step.run for number, step in enumerate(steps)}, _TIMING_SECONDS, least=3)
    return [timing.p50 for timing in timings.values()]
