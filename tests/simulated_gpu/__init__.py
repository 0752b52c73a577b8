"""Two simulated GPUs, so that yolort's own stream, capture, replay and device code runs on any machine.

    PYTHONPATH=tests pytest -p simulated_gpu -m "gpu or simulated"
    PYTHONPATH=tests python -m simulated_gpu yolort demo

"Device memory" is host memory with a label, the kernels are the real .cu files on the emulator, and a graph replays
the operations that were recorded. It refuses what CUDA refuses: tensors of two devices in one operation, a kernel on
another device's memory or stream, and a wait during a capture. All work is done as it is queued.

It finds mistakes in our Python. It proves nothing about a real GPU: not the order between streams, cuDNN, TensorRT or
speed. It changes torch for the rest of the process.
"""

import pytest


def install():
    from simulated_gpu import driver, kernels, streams, tensors

    driver.install()
    streams.install()
    kernels.install()
    tensors.install()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    install()
