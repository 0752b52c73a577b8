"""The table of backends: choosing one for a build, and finding the one that a plan was built for."""

from collections.abc import Sequence

from yolort.backends.backend import Backend, Choice
from yolort.backends.cpu import CpuBackend
from yolort.backends.cuda import CudaBackend
from yolort.backends.openvino.backend import OpenVinoBackend
from yolort.backends.tensorrt.backend import TensorRtBackend, TensorRtRtxBackend
from yolort.common.errors import YolortError
from yolort.core import driver
from yolort.core.devices import Device, DeviceName, choose_device, parse_device, usable_gpus
from yolort.core.driver import Gpu
from yolort.core.interfaces import Engine
from yolort.core.plan import PRECISIONS, Plan
from yolort.core.threads import thread_count

# The fastest first.
BACKENDS: tuple[Backend, ...] = TensorRtBackend(), TensorRtRtxBackend(), CudaBackend(), CpuBackend(), OpenVinoBackend()
AUTO = "auto"


def choose_backend(name: str, device: DeviceName, failed: Sequence[Backend] = ()) -> Choice:
    """A backend that is asked for by name never falls back to another. "auto" passes over those that have `failed`."""
    if (name := name.lower()) == AUTO:
        return _fastest(choose_device(device), failed)
    rows = [backend for backend in BACKENDS if name in (backend.name, *backend.other_names)]
    if not rows:
        known = sorted({one for backend in BACKENDS for one in (backend.name, *backend.other_names)})
        raise YolortError(f"the backend {name!r} is not known. Use one of {', '.join([AUTO, *known])}.")
    if not _runs_on(rows[0], device):
        raise YolortError(f"the {name} backend does not run on {device}. Leave out one of --backend and --device.")
    place, obstacles = choose_device(device) if rows[0].on_gpu else Device(None), []
    for backend in rows:
        if not (obstacle := backend.why_not_build(place)):
            return Choice(backend, "as asked" if len(rows) == 1 else f"as asked, with {backend.title}", place.gpu)
        obstacles.append(obstacle)
    raise YolortError(f"the {name} backend was asked for, but {obstacles[0]}. Or leave out --backend.")


def _runs_on(backend: Backend, device: DeviceName) -> bool:
    return device is None or backend.on_gpu != (parse_device(device) == "cpu")


def _fastest(device: Device, failed: Sequence[Backend]) -> Choice:
    gpu, no_gpu = device
    if not gpu:
        # A machine with no NVIDIA driver most likely has no GPU, and needs no remedy.
        reason = f"since {no_gpu if driver.cuda_version() else no_gpu.reason}" if no_gpu else "as asked"
        return Choice(next(backend for backend in BACKENDS if not backend.on_gpu), reason)
    passed_over = ""
    for backend in (
        backend for backend in BACKENDS if backend.on_gpu and backend.is_installed() and backend not in failed
    ):
        if not (obstacle := backend.why_not_build(device) or backend.why_not_on(gpu)):
            return Choice(backend, f"since there is {gpu} and {backend.title}{passed_over}", gpu)
        passed_over += f", but {obstacle}"
    raise YolortError(f"no backend runs on {gpu}{passed_over}. Use --device cpu.")


def choose_precisions(precision: str | None, backend: Backend) -> list[str]:
    """The precisions to try in turn. One that is asked for is the only one."""
    if precision is None or (precision := precision.lower()) == AUTO:
        return backend.default_precisions()
    if precision not in PRECISIONS:
        raise YolortError(f"the precision {precision!r} is not known. Use one of {', '.join(PRECISIONS)}.")
    if precision not in backend.precisions:
        others = " or ".join(dict.fromkeys(other.name for other in BACKENDS if precision in other.precisions))
        raise YolortError(
            f"the {backend.name} backend has no {precision}. Use --backend {others}, or another precision."
        )
    return [precision]


def _backend_of(plan: Plan) -> Backend:
    for backend in BACKENDS:
        if backend.owns(plan.info):
            return backend
    raise plan.cannot_run(f"its backend, {plan.info.backend!r} on {plan.info.built_for.get('runtime')!r}, is not known")


def _place(plan: Plan, device: DeviceName) -> tuple[Gpu | None, str | None]:
    """The first GPU that a plan fits, or why there is none. A plan for the CPU has neither."""
    if not (backend := _backend_of(plan)).on_gpu:
        return None, None
    gpus, obstacle = usable_gpus(device)
    if obstacle:
        return None, f"it was built for the {backend.name} backend, but {obstacle}"
    reasons = {gpu: backend.why_not_run(plan.info, gpu) for gpu in gpus}
    return next(((gpu, None) for gpu in gpus if not reasons[gpu]), (None, reasons[gpus[0]]))


def executor_of(plan: Plan) -> str:
    return _backend_of(plan).executor(plan)


def why_it_cannot_run(plan: Plan, device: DeviceName = None) -> str | None:
    """What this machine lacks for a plan, as far as can be told without loading it."""
    return _place(plan, device)[1]


def open_engine(plan: Plan, device: DeviceName = None, threads: int | None = None) -> Engine:
    """A plan runs on the backend that it was built for, or not at all."""
    if not _runs_on(backend := _backend_of(plan), device):
        raise YolortError(
            f"{plan.path}: was built for the {backend.name} backend, which does not run on {device}. "
            f"Leave out the device, or build it with --device {device}."
        )
    gpu, reason = _place(plan, device)
    if reason:
        raise plan.cannot_run(reason)
    return backend.open(plan, gpu, thread_count(threads))
