"""Tensors in host memory that behave as if they were on a GPU.

`Placement` answers what Python asks about a tensor's device, and moves tensors. `Operations` sees every operator below
that, also in a backward pass: it checks the devices, labels the results and records them in a capture.
"""

import contextlib
import functools
import threading
import weakref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from simulated_gpu.state import CudaError, gpu_number, gpu_of, put_on, refuse_in_capture, storage_of, thread
from simulated_gpu.streams import submit

_WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "unique_dim"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # their indices may be on the host
_pinned = {}  # address ranges, so that a NumPy view of pinned memory is pinned too


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _is_pinned(tensor):
    return any(start <= tensor.data_ptr() < end for start, end in list(_pinned.values()))


def _pin(tensor):
    storage = storage_of(tensor)
    _pinned[id(storage)] = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    weakref.finalize(storage, _pinned.pop, id(storage), None)
    return tensor


class _Copy(torch.autograd.Function):
    """To another device. The gradient goes back."""

    @staticmethod
    def forward(ctx, tensor, gpu):
        refuse_in_capture("a copy between devices")
        ctx.origin = gpu_of(tensor)
        with _disable_current_modes():
            return put_on(tensor.clone(), gpu)

    @staticmethod
    def backward(ctx, gradient):
        return _Copy.apply(gradient, ctx.origin), None


def _moved(tensor, gpu):
    return tensor if gpu_of(tensor) == gpu else _Copy.apply(tensor, gpu)


def _to(tensor, *arguments, copy=False, **options):
    if arguments and isinstance(arguments[0], Tensor):
        return _moved(tensor.to(arguments[0].dtype), gpu_of(arguments[0]))
    if arguments and isinstance(arguments[0], int):
        arguments = (f"cuda:{arguments[0]}", *arguments[1:])
    device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **options)
    if device is not None and device.type == "meta":
        return tensor.to(*arguments, **options)
    converted = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
    return converted if device is None else _moved(converted, gpu_number(device))


def _numpy(tensor, force=False):
    if gpu_of(tensor) is not None and not force:
        raise CudaError("a tensor on a GPU cannot become a NumPy array")
    with _disable_current_modes():
        return _moved(tensor, None).numpy(force=force)


def _tolist(tensor):
    with _disable_current_modes():
        return _moved(tensor, None).tolist()


def _device(tensor):
    return tensor.device if gpu_of(tensor) is None else torch.device("cuda", gpu_of(tensor))


def _one_hot(tensor, classes):
    """Its C++ makes the result on the real device, and then mixes it with its input."""
    return _moved(torch.nn.functional.one_hot(_moved(tensor, None), classes), gpu_of(tensor))


def _deepcopy(tensor, memo):
    with _disable_current_modes():
        return put_on(tensor.__deepcopy__(memo), gpu_of(tensor))


_ANSWERS = {
    Tensor.device.__get__: _device,
    Tensor.is_cuda.__get__: lambda tensor: gpu_of(tensor) is not None,
    Tensor.is_cpu.__get__: lambda tensor: tensor.is_cpu and gpu_of(tensor) is None,
    Tensor.__dlpack_device__: lambda tensor: (1, 0) if gpu_of(tensor) is None else (2, gpu_of(tensor)),
    Tensor.__deepcopy__: _deepcopy,
    torch.nn.functional.one_hot: _one_hot,
    Tensor.to: _to,
    Tensor.cpu: lambda tensor: _moved(tensor, None),
    Tensor.cuda: lambda tensor, device=None, non_blocking=False: _moved(tensor, gpu_number(device)),
    Tensor.numpy: _numpy,
    Tensor.tolist: _tolist,
    Tensor.is_pinned: _is_pinned,
    Tensor.pin_memory: lambda tensor: _pin(tensor.clone()),
    Tensor.new_tensor: lambda tensor, *data, **options: _moved(tensor.new_tensor(*data, **options), gpu_of(tensor)),
}


class Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if answer := _ANSWERS.get(function):
            return answer(*args, **kwargs)
        if kwargs.pop("pin_memory", False):
            return _pin(function(*args, **kwargs))
        if kwargs.get("device") is None or function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        if (gpu := gpu_number(kwargs["device"])) is None:
            return function(*args, **kwargs)
        made = function(*args, **kwargs | {"device": "cpu"})
        return _moved(made, gpu) if function in (torch.tensor, torch.as_tensor) else put_on(made, gpu)


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        run, name = functools.partial(operator, *args, **kwargs or {}), operator._schema.name.partition("::")[2]
        given = _tensors((args, kwargs))
        if not (gpus := {gpu_of(tensor) for tensor in given} - {None}):
            return run()
        _check(name, given, gpus)
        gpu = gpu_of(given[0]) if gpu_of(given[0]) is not None else min(gpus)
        if operator.namespace == "yolort":  # our own op, whose Python must see the devices too
            with torch._C._EnableTorchFunction(), Placement(), self:
                return operator.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs or {})
        if operator._schema.is_mutable and thread.graph is not None:
            submit(gpu, run)
            return args[0]
        result, old = run(), {id(storage_of(tensor)) for tensor in given}
        new = [put_on(tensor, gpu) for tensor in _tensors(result) if id(storage_of(tensor)) not in old]
        if new and thread.graph is not None:
            submit(gpu, lambda: [kept.copy_(again) for kept, again in zip(new, _tensors(run()), strict=False)])
            for tensor in new:  # a capture computes nothing
                tensor.fill_(torch.nan if tensor.is_floating_point() else 0)
        return result


def _check(name, given, gpus):
    on_host = [tensor for tensor in given if gpu_of(tensor) is None]
    if name in _WAITS or (name == "copy_" and not all(map(_is_pinned, on_host))):
        refuse_in_capture(f"{name}, which waits for the device,")
    if name == "copy_":
        return
    checked = given[:1] if name in _INDEXING else given
    if len(gpus) > 1 or any(gpu_of(tensor) is None and tensor.ndim and tensor.numel() for tensor in checked):
        places = [("cpu" if gpu_of(tensor) is None else f"cuda:{gpu_of(tensor)}") for tensor in given]
        raise CudaError(f"{name} needs all its tensors on one device, and got {', '.join(places[:8])}")


def _as_on_the_host(function):
    """For parts of torch that sort tensors by device in C++, or trace them, and so cannot be told a story."""

    @functools.wraps(function)
    def run(*arguments, **options):
        with _disable_current_modes(), _pop_mode_temporarily():
            return function(*arguments, **options)

    return run


def install():
    import timm  # noqa: F401 (these scan torch as they are imported)
    import torch._dynamo
    import torch.onnx
    import torchvision  # noqa: F401

    autocast = torch.autocast.__init__
    torch.autocast.__init__ = lambda self, device_type, *rest, **options: autocast(self, "cpu", *rest, **options)
    torch.compile = lambda function, **options: function
    torch.onnx.export = _as_on_the_host(torch.onnx.export)

    # torch's modes belong to a thread, so each new thread enters them.
    run_thread = threading.Thread._bootstrap_inner

    def run_with_modes(self):
        with Placement(), Operations():
            run_thread(self)

    threading.Thread._bootstrap_inner = run_with_modes
    forever = contextlib.ExitStack()
    forever.enter_context(Placement())
    forever.enter_context(Operations())
