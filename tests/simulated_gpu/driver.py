"""A stand-in for libcuda.so.1, with the calls that yolort makes."""

import itertools

from simulated_gpu.state import GPU_COUNT
from yolort.core import driver

_SUCCESS, _NO_DEVICE, _NO_CONTEXT = 0, 100, 201
H100 = "Simulated H100", (9, 0)
private_streams = {}  # the GPU of each handle
_handles = itertools.count(1000)


class Driver:
    def __init__(self, version=(13, 0), gpus=(H100,) * GPU_COUNT):
        self._version, self._gpus, self._contexts = version, gpus, []

    @staticmethod
    def _give(pointer, value):
        pointer.contents.value = value
        return _SUCCESS

    def cuDriverGetVersion(self, version):
        return self._give(version, 1000 * self._version[0] + 10 * self._version[1])

    def cuInit(self, flags):
        return _SUCCESS if self._gpus else _NO_DEVICE

    def cuDeviceGetCount(self, count):
        return self._give(count, len(self._gpus))

    def cuDeviceGet(self, device, number):
        return self._give(device, number)

    def cuDeviceGetName(self, name, length, device):
        name.value = self._gpus[device][0].encode()
        return _SUCCESS

    def cuDeviceGetAttribute(self, value, attribute, device):
        return self._give(value, dict(zip((75, 76), self._gpus[device][1], strict=True))[attribute])

    def cuDevicePrimaryCtxRetain(self, context, device):
        return self._give(context, device + 1)

    def cuCtxPushCurrent_v2(self, context):
        self._contexts.append(context.value)
        return _SUCCESS

    def cuCtxPopCurrent_v2(self, context):
        return self._give(context, self._contexts.pop())

    def cuStreamCreate(self, stream, flags):
        if not self._contexts:
            return _NO_CONTEXT
        private_streams[handle := next(_handles)] = self._contexts[-1] - 1
        return self._give(stream, handle)


def install():
    library = Driver()
    driver._library = lambda: library
