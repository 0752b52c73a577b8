"""`_C.Cuda`, on the emulator."""

import torch
from support.native import emulated_module
from torch.utils._pytree import tree_leaves

from simulated_gpu.state import CudaError, gpu_of, thread
from simulated_gpu.streams import current_stream, submit
from yolort import _C


class Kernels:
    def __init__(self, stream):
        if stream != current_stream().cuda_stream:
            raise CudaError(f"the stream {stream} is not current on cuda:{thread.gpu}")
        self._emulated = emulated_module().Cuda(0)

    def __getattr__(self, name):
        def call(*arguments):
            for leaf in tree_leaves(arguments):
                tensor = getattr(leaf, "buffer", leaf)  # a view with strides that torch lacks
                if isinstance(tensor, torch.Tensor) and gpu_of(tensor) != thread.gpu:
                    raise CudaError(f"{name}, on cuda:{thread.gpu}, was given a tensor on {tensor.device}")

            def launch():
                with torch._C.DisableTorchFunction():  # the emulator wants to see host memory
                    return getattr(self._emulated, name)(*arguments)

            if name in ("describe", "tensor_core_multiprocessors"):  # they run on the host
                return launch()
            return submit(thread.gpu, launch)

        return call


def install():
    _C.Cuda, _C.CUDA_VERSION = Kernels, "13.0"
