"""What CUDA keeps for each thread, and the labels that say where a tensor's memory is."""

import threading

import torch

GPU_COUNT = 2


class CudaError(RuntimeError):
    """Something that a real GPU would refuse."""


class _Thread(threading.local):
    def __init__(self):
        self.gpu = 0
        self.streams = {}  # the current one of each GPU, where it is not the default
        self.graph = None  # the one being captured


thread = _Thread()


def gpu_number(device=None):
    """The GPU that a device names, or None for any other device. No device means the current GPU."""
    if isinstance(device, int):
        number = device
    elif device is None or (device := torch.device(device)).type == "cuda":
        number = thread.gpu if device is None or device.index is None else device.index
    else:
        return None
    if not 0 <= number < GPU_COUNT:
        raise CudaError(f"invalid device ordinal {number}")
    return number


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def gpu_of(tensor):
    """None for host memory. The label is on the storage, so every view shares it."""
    return getattr(storage_of(tensor), "gpu", None)


def put_on(tensor, gpu):
    storage_of(tensor).gpu = gpu
    return tensor


def refuse_in_capture(what):
    if thread.graph is not None:
        raise CudaError(f"{what} is not permitted while a stream is capturing")
