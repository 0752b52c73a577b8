"""The network on OpenVINO."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from yolort.backends.openvino.conversion import to_openvino
from yolort.backends.openvino.importing import import_openvino
from yolort.core.heads import TAIL_INPUT
from yolort.core.interfaces import BoundNetwork, HostNetwork
from yolort.core.plan import Plan

_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


class _Library(NamedTuple):
    core: Any
    precisions: set[str]
    process: int


@functools.cache
def _library() -> _Library:
    core = import_openvino().Core()
    # It is never freed. That can leave its thread an unmapped signal stack, and in a fork it waits for lost threads.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(core))
    listed = {name.lower() for name in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")}
    if str(core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()) != "bf16":
        listed.discard("bf16")  # AVX-512 without its bf16 instructions only imitates it, slowly
    return _Library(core, (listed | {"fp32"}) & set(_TYPES), os.getpid())


def core() -> Any:
    """OpenVINO's Core: one for the process."""
    return _library().core


def native_precisions() -> set[str]:
    """The floating-point types that this processor computes in."""
    return _library().precisions


def is_forked() -> bool:
    """Whether OpenVINO was started before this process was forked. Its threads are gone, and may have held locks."""
    return _library().process != os.getpid()


def _body_and_tail(model: Any) -> list[Any]:
    """The model; or where it decodes its own boxes, two models, since OpenVINO takes one precision for each."""
    openvino = import_openvino()
    values = [value for node in model.get_ordered_ops() for value in node.outputs()]
    between = [value for value in values if any(name.startswith(TAIL_INPUT) for name in value.get_names())]
    if not between:
        return [model]
    inputs = [openvino.op.Parameter(value.get_element_type(), value.get_partial_shape()) for value in between]
    for value, parameter in zip(between, inputs, strict=True):
        for reader in value.get_target_inputs():
            reader.replace_source_output(parameter.output(0))
    return [openvino.Model(between, model.get_parameters()), openvino.Model(model.get_results(), inputs)]


def _infer(requests: list[Any]) -> None:
    for request in requests:
        request.infer(share_outputs=True)


def at_one_size(bound: BoundNetwork) -> Callable[[tuple[int, int]], BoundNetwork]:
    return lambda size: bound


def open_network(
    plan: Plan, threads: int, allocate: Callable[[tuple[int, ...]], np.ndarray] | None = None
) -> HostNetwork:
    """A plan with a batch of 1 gives all the threads to one frame. A larger batch shares them among that many frames,
    for higher throughput and higher latency.

    Args:
        allocate: makes the buffers of the network's one lane, where the caller wants to choose their memory.
    """
    info = plan.info
    width, height = info.spec.size
    floats = info.precision if info.precision in native_precisions() else "fp32"
    streams = 1 if allocate else min(info.batch, threads)
    config = {"INFERENCE_PRECISION_HINT": _TYPES[floats], "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    config |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": str(streams)} if streams > 1 else {}
    lanes = streams if allocate or threads == 1 else streams + 1  # the extra one prepares its frame while others run
    allocate = allocate or functools.partial(np.empty, dtype=np.float32)
    tensor = import_openvino().Tensor
    bound = []
    try:
        model = (
            core().read_model(plan.payload)
            if plan.payload or not plan.network
            else to_openvino(plan.network, (width, height))
        )
        model.reshape([1, 3, height, width])
        body, *tail = _body_and_tail(model)
        stages = [core().compile_model(body, "CPU", config)]
        stages += [core().compile_model(one, "CPU", config | {"INFERENCE_PRECISION_HINT": "f32"}) for one in tail]
        for _ in range(lanes):
            requests, image = [stage.create_infer_request() for stage in stages], allocate((1, 3, height, width))
            heads = [allocate((1, *shape)) for shape in info.head_shapes]
            requests[0].set_input_tensor(tensor(image, shared_memory=True))
            for index, output in enumerate(body.outputs if tail else []):
                requests[0].set_output_tensor(index, between := tensor(output.get_element_type(), output.get_shape()))
                requests[1].set_input_tensor(index, between)
            for index, head in enumerate(heads):
                requests[-1].set_output_tensor(index, tensor(head, shared_memory=True))
            bound.append(BoundNetwork(image, heads, functools.partial(_infer, requests)))
    except Exception as error:  # OpenVINO's front ends raise plain Exceptions
        raise plan.cannot_run(f"OpenVINO cannot load it ({str(error).strip().splitlines()[-1]})") from error
    return HostNetwork("OpenVINO", "int8" if info.precision == "int8" else floats, list(map(at_one_size, bound)))
