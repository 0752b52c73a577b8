"""What a backend states and does. Its module must import quickly, so it imports torch or ONNX only inside methods."""

import abc
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yolort.common.errors import YolortError
from yolort.core.devices import Device, Obstacle
from yolort.core.driver import Gpu
from yolort.core.interfaces import Engine
from yolort.core.plan import Plan, PlanInfo

if TYPE_CHECKING:
    import onnx


class CompileError(YolortError):
    """This backend cannot compile a network that another one may."""


class Backend(abc.ABC):
    name: str  # as plans and --backend give it
    title: str
    other_names: tuple[str, ...] = ()  # for --backend, to ask for this row among several of one name
    on_gpu = True
    precisions: tuple[str, ...] = ("fp32", "fp16", "bf16", "int8")
    symmetric_int8 = True  # activations are int8 about zero, not uint8 with a zero point
    largest_int8_weight = 127
    narrow_sums: tuple[str, ...] = ()  # the precisions in which a convolution may also round its running sum
    compiles_quickly = False  # so that int8's candidates can be compiled and not only simulated

    def default_precisions(self) -> list[str]:
        """The fastest float type first, and then what to fall back to if that fails verification."""
        return ["fp16", "fp32"]

    def is_installed(self) -> bool:
        return True

    def why_not_build(self, device: Device) -> Obstacle | None:
        """Why it cannot build a plan on this machine, even one for another machine."""
        return None

    def why_not_on(self, gpu: Gpu) -> Obstacle | None:
        """Why none of its plans could run on this GPU."""
        return None

    def owns(self, info: PlanInfo) -> bool:
        return info.backend == self.name

    def executor(self, plan: Plan) -> str:
        """What would run the plan's network on this machine."""
        return self.title

    def why_not_run(self, info: PlanInfo, gpu: Gpu) -> str | None:
        """Why one plan does not fit a GPU, as far as can be told without loading it."""
        return None

    @abc.abstractmethod
    def compile(self, path: Path, graph: "onnx.ModelProto", info: PlanInfo, gpu: Gpu | None) -> Plan:
        """In memory, with `built_for` filled in. `graph` is float32, with Q/DQ nodes where the precision is int8."""

    @abc.abstractmethod
    def open(self, plan: Plan, gpu: Gpu | None, threads: int) -> Engine: ...


def built_for(runtime: str, version: str | None, gpu: Gpu | None) -> dict[str, str]:
    described = {"gpu": str(gpu), "capability": "{}.{}".format(*gpu.capability)} if gpu else {}
    return {"runtime": runtime, "version": version or "", **described}


class Choice(NamedTuple):
    """The backend of a build, and why."""

    backend: Backend
    reason: str
    gpu: Gpu | None = None

    @property
    def device(self) -> str:
        """Where torch runs during the build."""
        return str(Device(self.gpu))
