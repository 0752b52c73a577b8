"""Which backend and precision a build uses, and why."""

from dataclasses import dataclass

from yolort.errors import YolortError
from yolort.runtime.devices import DeviceName, Obstacle, choose_device, parse_device
from yolort.runtime.driver import Gpu, cuda_version
from yolort.runtime.installation import is_installed
from yolort.runtime.plan import FULL, PRECISIONS, RTX

CHOICES = ("auto", "cpu", "cuda", "tensorrt", "tensorrt-rtx")


@dataclass(frozen=True)
class Choice:
    backend: str
    reason: str
    runtime: str  # the module that runs the network
    gpu: Gpu | None = None

    @property
    def device(self) -> str:
        """Where torch runs during the build."""
        return f"cuda:{self.gpu.number}" if self.gpu else "cpu"


def choose_backend(backend: str, device: DeviceName) -> Choice:
    """A backend that is asked for by name never falls back to another."""
    if (backend := backend.lower()) not in CHOICES:
        raise YolortError(f"the backend {backend!r} is not known. Use one of {', '.join(CHOICES)}.")
    on_cpu = parse_device(device) == "cpu"
    if device is not None and backend != "auto" and on_cpu != (backend == "cpu"):
        raise YolortError(f"the {backend} backend does not run on {device}. Leave out one of --backend and --device.")
    if backend == "cpu" or on_cpu:
        return Choice("cpu", "as asked", "openvino")
    gpu, no_gpu = choose_device(device)
    if backend == "auto":
        return _best_for(gpu) if gpu else Choice("cpu", f"since {_brief(no_gpu)}", "openvino")
    if backend == "cuda":
        return Choice("cuda", "as asked", "torch", gpu)
    from yolort.runtime.gpu import tensorrt

    no_full = tensorrt.obstacle(FULL, gpu) if backend == "tensorrt" else None
    if backend == "tensorrt" and gpu and not no_full:
        return Choice("tensorrt", "as asked", FULL, gpu)
    if not (no_rtx := tensorrt.obstacle(RTX, None)):  # it builds with no GPU, and so also for another machine's
        return Choice("tensorrt", "as asked, with TensorRT for RTX", RTX, gpu)
    if backend == "tensorrt" and not no_full:
        raise YolortError(f"TensorRT builds on the GPU that it is for, but {no_gpu}. Or use --backend cpu.")
    raise YolortError(f"the {backend} backend was asked for, but {no_full or no_rtx}. Or leave out --backend.")


def _brief(no_gpu: Obstacle | None) -> str:
    """A machine with no NVIDIA driver most likely has no GPU, and needs no remedy."""
    return no_gpu.reason if no_gpu and not cuda_version() else str(no_gpu)


def _best_for(gpu: Gpu) -> Choice:
    from yolort.runtime.gpu import tensorrt

    passed_over = []
    for runtime in filter(is_installed, (FULL, RTX)):
        try:
            if not (obstacle := tensorrt.obstacle(runtime, gpu)):
                tensorrt.start(runtime, "Builder")
                return Choice("tensorrt", f"since there is {gpu} and {tensorrt.TITLES[runtime]}", runtime, gpu)
            passed_over.append(str(obstacle))
        except YolortError as error:
            passed_over.append(str(error))
    return Choice("cuda", f"since there is {gpu}, but {'; '.join(passed_over) or 'no TensorRT'}", "torch", gpu)


def choose_precisions(precision: str | None, backend: str) -> list[str]:
    """The precisions to try in turn. One that is asked for is the only one; the default falls back to fp32."""
    if precision is None or (precision := precision.lower()) == "auto":
        if backend != "cpu":
            return ["fp16", "fp32"]
        from yolort.runtime.openvino import native_precisions

        return ["bf16", "fp32"] if "bf16" in native_precisions() else ["fp32"]
    if precision not in PRECISIONS:
        raise YolortError(f"the precision {precision!r} is not known. Use one of {', '.join(PRECISIONS)}.")
    if (backend, precision) == ("cuda", "int8"):
        raise YolortError("the cuda backend has no int8. Use --backend tensorrt or cpu, or --precision fp16.")
    return [precision]
