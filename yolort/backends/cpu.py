"""The cpu backend: yolort's own kernels, and OpenVINO for whatever they cannot run."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import yolort
from yolort.backends.backend import built_for
from yolort.backends.cpu_kernels import network as kernels
from yolort.backends.host_engine import HostEngine
from yolort.backends.openvino.backend import OpenVinoBackend
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.driver import Gpu
from yolort.core.frame import as_frame
from yolort.core.interfaces import HostNetwork
from yolort.core.options import to_settings
from yolort.core.plan import PRECISIONS, Plan, PlanInfo
from yolort.core.spec import Spec
from yolort.core.threads import usable_cores
from yolort.core.timing import measure

if TYPE_CHECKING:
    import onnx

_MANY_CORES = 8
_TIMING_SECONDS = 0.1
_CLEAR_LEAD = 1.1  # which OpenVINO needs, so that noise does not choose, and since it takes longer to start


class CpuBackend(OpenVinoBackend):
    name = "cpu"
    title = "the CPU"
    precisions = PRECISIONS

    def default_precisions(self) -> list[str]:
        if not (instructions := kernels.instruction_set("bf16")):
            return super().default_precisions()
        return ["bf16", "int16", "fp32"] if kernels.is_bf16(instructions) else ["int16", "fp32"]

    def compile(self, path: Path, graph: "onnx.ModelProto", info: PlanInfo, gpu: Gpu | None) -> Plan:
        """The weights stay in fp32 and the precision is a setting, so the plan runs on any processor."""
        from yolort.graph.lowering import UnsupportedError, lower

        instructions = kernels.instruction_set(info.precision)
        if info.precision == "int8" or not instructions:
            return super().compile(path, graph, info, gpu)
        try:
            network = lower(graph).with_branches(info.spec)
            own = Plan(path, replace(info, built_for=built_for("yolort", yolort.__version__, None)), network=network)
            opened = kernels.open_network(own, instructions, usable_cores())
        except UnsupportedError as error:
            log.info("OpenVINO runs the network, since it has %s.", error)
            return super().compile(path, graph, info, gpu)
        except YolortError as error:  # it is past one of the kernels' own limits
            log.info("OpenVINO runs the network, since yolort's kernels cannot (%s).", error.__cause__)
            return super().compile(path, graph, info, gpu)
        if info.precision == "int16" or not is_unmeasured():
            return own
        other = super().compile(path, graph, info, gpu)
        try:
            engines = [HostEngine(own, opened), HostEngine(other, super().open_network(other, usable_cores()))]
            own_ms, other_ms = median_latencies(engines, info.spec)
        except (YolortError, RuntimeError):  # OpenVINO was opened only to be timed
            return own
        log.info("A frame takes %.3g ms on yolort's kernels, and %.3g ms on OpenVINO.", own_ms, other_ms)
        return other if other_ms * _CLEAR_LEAD < own_ms else own

    def executor(self, plan: Plan) -> str:
        instructions = kernels.instruction_set(plan.info.precision)
        return kernels.title(instructions) if plan.network and instructions else OpenVinoBackend.title

    def open_network(self, plan: Plan, threads: int) -> HostNetwork:
        if plan.network and (instructions := kernels.instruction_set(plan.info.precision)):
            return kernels.open_network(plan, instructions, threads)
        return super().open_network(plan, threads)


def is_unmeasured() -> bool:
    """Whether this is a kind of processor on which yolort's kernels are not known to be the faster for every model."""
    return usable_cores() > _MANY_CORES or kernels.instruction_set("bf16") == "amx_bf16"


def median_latencies(engines: list[HostEngine], spec: Spec) -> list[float]:
    """Each engine's median latency in ms, from a 1080p photo to its boxes: yolort's kernels skip what does not pass."""
    from yolort.images import sample_frame

    frames, settings = [as_frame(sample_frame())], to_settings({}, spec)
    calls = {str(number): functools.partial(engine.detect, frames, settings) for number, engine in enumerate(engines)}
    return [timing.p50 for timing in measure(calls, _TIMING_SECONDS, least=3).values()]
