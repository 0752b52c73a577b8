"""Decoding on the GPU with FFmpeg's NVDEC, in torch's CUDA context."""

import ctypes
import functools
import threading
from typing import Any

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from yolort.common.console import log

THREADS = 2  # each of FFmpeg's frame threads takes one of a decoder's 32 surfaces, and by default there are up to 16
_probing = threading.Lock()


def _settings(gpu: int) -> HWAccel:
    # With primary_ctx, FFmpeg wants to set the context's flags, and fails once torch has started it with others.
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    return HWAccel("cuda", str(gpu), allow_software_fallback=True, options=options, is_hw_owned=True)


def _obstacle(gpu: int) -> str | None:
    if "cuda" not in hwdevices_available():
        return "it was built without CUDA"
    try:
        # FFmpeg loads this only at the first frame, and without it falls back to the CPU in silence.
        ctypes.CDLL("libnvcuvid.so.1")
    except OSError:
        return "the driver's libnvcuvid is missing. In a container, add video to NVIDIA_DRIVER_CAPABILITIES"
    try:
        av.CodecContext.create("h264", "r", hwaccel=_settings(gpu))
    except (av.FFmpegError, ValueError) as error:
        return str(error)
    return None


@functools.cache
def reaches(gpu: int) -> bool:
    """Whether FFmpeg can use this GPU. It is asked apart from any source, whose own failure would look the same."""
    if obstacle := _obstacle(gpu):
        log.warning("decoding on the CPU, since FFmpeg cannot use NVDEC: %s", obstacle)
    return not obstacle


def _make_current(gpu: int) -> None:
    import torch

    torch.cuda.set_device(gpu)
    torch.cuda.default_stream(gpu).synchronize()  # makes torch's context current in this thread


def accelerator(gpu: int) -> HWAccel | None:
    """What `av.open` takes as `hwaccel`, for use in this thread."""
    _make_current(gpu)
    with _probing:  # readers start together, and only one is to probe and report
        return _settings(gpu) if reaches(gpu) else None


def trial_decoder(decoder: Any, hwaccel: HWAccel) -> Any:
    """A decoder to try NVDEC on a stream with. The stream's own cannot change its threads once it has been used."""
    trial: Any = av.CodecContext.create(decoder.name, "r", hwaccel=hwaccel)
    trial.extradata = decoder.extradata
    trial.options = decoder.options
    trial.thread_count = 1
    return trial


def device_planes(decoded: Any) -> tuple[Any, ...]:
    """The Y and UV planes of an NV12 frame as tensors. They are copies, since the decoder has few surfaces."""
    import torch

    views = [torch.from_dlpack(plane.__dlpack__()) for plane in decoded.planes]
    stream = torch.cuda.default_stream(views[0].device)  # the one that FFmpeg writes on
    with torch.cuda.stream(stream):
        planes = tuple(view.clone() for view in views)
    stream.synchronize()
    return planes
