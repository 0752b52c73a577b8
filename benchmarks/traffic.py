"""What one frame asks of an H100 on the cuda backend. It is counted, not timed, so it needs none.

The network runs on the CPU, and each call into torch that is not a view or an allocation counts as a launch. cuDNN may
split a convolution into more launches, which only a GPU can show.
"""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import workloads
from benchmarks.compare import Bench, Case
from benchmarks.peers import NotAvailableError
from yolort import _C
from yolort.backends.cuda_network.network import LoweredNetwork
from yolort.core.plan import PlanInfo
from yolort.graph.imported_model import ImportedModel
from yolort.graph.lowering import lower
from yolort.ops.device import KernelDevice

_HALF = 2  # bytes
_MULTIPROCESSORS = 132  # of an H100
_FREE = "empty", "new_empty", "_unsafe_view"


class Traffic(TorchDispatchMode, KernelDevice):
    """A device that counts launches and their bytes, by kind."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)
        KernelDevice.__init__(self, "cpu")
        self.launches: collections.Counter[str] = collections.Counter()
        self.bytes: collections.Counter[str] = collections.Counter()

    def count(self, kind: str, *arguments: Any, besides: int = 0) -> None:
        self.launches[kind] += 1
        self.bytes[kind] += besides + _HALF * sum(one.numel() for one in tree_leaves(arguments) if torch.is_tensor(one))

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        kind = function.overloadpacket.__name__
        if not function.is_view and kind not in _FREE:
            self.count(kind.strip("_"), args, None if kind.endswith("_") else result)
        return result

    @contextlib.contextmanager
    def kernels(self) -> Iterator[Any]:
        yield mock.Mock(
            epilogue=lambda *arguments: self.count("epilogue", arguments),
            window_layer=lambda kind, *arguments: self.count(f"own {kind}", arguments),
            tensor_core_multiprocessors=lambda: _MULTIPROCESSORS,
        )

    def attention(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """On a GPU it is one kernel, which writes each token's heads side by side. On the CPU it may be many."""
        result = values.new_empty(values.transpose(1, 2).shape).transpose(1, 2)
        self.count("attention", queries, keys, values, result)
        return result


@torch.no_grad()
def traffic_of(model: ImportedModel) -> Traffic:
    traffic = Traffic()
    info = PlanInfo(model.spec, "cuda", "fp16", 1, 1000, model.head_shapes)
    network = LoweredNetwork(lower(model.graph).with_branches(model.spec), info, traffic)
    width, height = model.spec.size
    images = traffic.empty((1, _C.INTERLEAVED_CHANNELS, height, width), torch.float16, True).zero_()
    network.run(images)  # which packs the weights
    traffic.launches.clear()
    traffic.bytes.clear()
    traffic.count("preprocess", images, besides=2 * height * workloads.frame()[0].nbytes)
    with traffic, mock.patch("torch.nn.functional.scaled_dot_product_attention", traffic.attention):
        network.run(images)
    boxes = model.spec.head_fields().box_count(model.head_shapes)
    traffic.count("decode, with no candidates", besides=(_HALF + 4) * boxes)
    traffic.count("NMS, with no candidates", besides=4 * boxes + 28 * info.max_det)
    return traffic


def run(bench: Bench) -> Iterator[Case]:
    for name in filter(bench.models.__contains__, ("yolov3-416", *workloads.ULTRALYTICS)):
        try:
            traffic = traffic_of(workloads.imported(name, bench.data))
        except NotAvailableError as error:
            yield Case.not_run(name, error)
            continue
        facts = {kind: f"{count} x, {traffic.bytes[kind] / 1e6:.2f} MB" for kind, count in traffic.launches.items()}
        facts["in all"] = f"{traffic.launches.total()} x, {traffic.bytes.total() / 1e6:.0f} MB"
        yield Case(f"{name}, fp16, 1080p", [], facts)
