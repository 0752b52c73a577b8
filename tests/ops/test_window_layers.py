"""The cuda backend's own layers, against torch in float64."""

import pytest
import torch
from support.native import Guarded
from torch.nn import functional

from yolort.backends.cuda_network.layers import Epilogue, packed_weights
from yolort.core.network.operations import LINEAR, Activation, Shape, Window

SAME = Window(3, 3, 1, 1, 1, 1, 1, 1)
WINDOWS = {
    "1x1": Window(),
    "3x3": SAME,
    "strided": SAME._replace(stride=2),
    "dilated": Window(3, 3, 1, 2, 2, 2, 2, 2),
    "6x6, strided": Window(6, 6, 2, 1, 2, 2, 2, 2),
    "lopsided": Window(2, 7, 1, 1, 0, 4, 1, 2),
}


def view_of(target, values, first=8, spare=16):
    """Some channels of a wider tensor on the device, whose other channels are NaN."""
    batch, channels, rows, columns = values.shape
    wide = target.empty((batch, channels + spare, rows, columns), torch.float16, channels_last=True).fill_(torch.nan)
    return wide[:, first : first + channels].copy_(values), wide


def random(*shape):
    return torch.randn(shape).half().double()


def padded(x, window, value=0.0):
    return functional.pad(x, (window.left, window.right, window.top, window.bottom), value=value)


def check(target, kind, window, x, wanted, weights=None, fused=False):
    """With `fused`, it also adds a bias and a residual, and writes a second output that is not aligned."""
    channels = wanted.shape[1]
    output, wide = view_of(target, torch.full_like(wanted, torch.nan), spare=16 + -channels % 8)
    epilogue = Epilogue(None, LINEAR, None, LINEAR, [(output, 0)])
    if fused:
        bias, residual = random(channels), random(*wanted.shape)
        wanted = functional.relu(functional.silu(wanted + bias[:, None, None]) + residual)
        part = target.empty((len(x), 3, *wanted.shape[2:]), torch.float16, channels_last=True)
        epilogue = Epilogue(
            bias.float().to(target.torch_device),
            Activation("swish"),
            view_of(target, residual)[0],
            Activation("leaky"),
            [(output, 0), (part, 5)],
        )
    packed = None if weights is None else packed_weights(kind, weights.half().to(target.torch_device))
    with target.kernels() as kernels:
        kernels.window_layer(kind, window, view_of(target, x)[0], packed, epilogue)
    torch.testing.assert_close(output.cpu().double(), wanted, rtol=1e-3, atol=1e-4, equal_nan=True)
    assert wide[:, :8].isnan().all()
    assert wide[:, 8 + channels :].isnan().all()
    if fused:
        assert torch.equal(part, output[:, 5:8])


def check_convolution(target, window, batch, source, outputs, fused=False):
    torch.manual_seed(0)
    x = random(batch, *source)
    weights = random(outputs, source.channels, window.rows, window.columns)
    weights = (weights / weights[0].numel() ** 0.5).half().double()
    wanted = functional.conv2d(padded(x, window), weights, None, window.stride, 0, window.dilation)
    check(target, "convolution", window, x, wanted, weights, fused)


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize(("inputs", "outputs"), [(8, 16), (24, 19), (40, 72)])
def test_convolution(cuda_target, window, inputs, outputs):
    check_convolution(cuda_target, window, 2, Shape(inputs, 7, 11), outputs, fused=outputs % 8 == 0)


@pytest.mark.parametrize("source", [Shape(136, 1, 1), Shape(72, 9, 13), Shape(24, 13, 17), Shape(16, 19, 37)])
def test_convolution_at_each_split(cuda_target, source):
    """The emulated GPU splits these in 8, 4, 2 and 1."""
    check_convolution(cuda_target, SAME, 1, source, 40)


@pytest.mark.gpu
@pytest.mark.parametrize(("side", "inputs", "outputs"), [(320, 8, 16), (80, 64, 80), (40, 128, 128), (13, 512, 1024)])
@pytest.mark.parametrize("batch", [1, 3])
def test_convolution_at_a_networks_sizes(side, inputs, outputs, batch):
    check_convolution(Guarded("cuda"), SAME, batch, Shape(inputs, side, side), outputs, fused=True)


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_depthwise(cuda_target, window):
    torch.manual_seed(0)
    x, weights = random(2, 24, 7, 11), random(24, 1, window.rows, window.columns)
    wanted = functional.conv2d(padded(x, window), weights, None, window.stride, 0, window.dilation, 24)
    check(cuda_target, "depthwise", window, x, wanted, weights, fused=True)


@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_max_pool(cuda_target, window):
    torch.manual_seed(0)
    x = random(2, 24, 7, 11) - 3
    x[1, 2, 3, 4] = torch.nan
    wanted = functional.max_pool2d(padded(x, window, -torch.inf), window[:2], window.stride, 0, window.dilation)
    check(cuda_target, "max_pool", window, x, wanted)


def test_the_widest_pool_of_yolov4(cuda_target):
    x = random(1, 512, 2, 3)
    check(cuda_target, "max_pool", Window(13, 13, 1, 1, 6, 6, 6, 6), x, functional.max_pool2d(x, 13, 1, 6))


@pytest.mark.parametrize("factor", [2, 3])
def test_upsample(cuda_target, factor):
    x = random(2, 24, 7, 11)
    check(cuda_target, "upsample", Window(stride=factor), x, functional.interpolate(x, scale_factor=factor))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"first": 3}, "whole, aligned packs"),
        ({"kind": "upsample", "window": Window(stride=2)}, "must have the shape"),
        ({"window": SAME}, "weights must have the shape"),
        ({"window": Window(stride=0)}, "must be positive"),
    ],
)
def test_arguments_that_would_read_out_of_bounds_are_refused(cuda_target, change, message):
    x = view_of(cuda_target, random(1, 8, 4, 4), change.get("first", 8))[0]
    weights = packed_weights("convolution", random(8, 8, 1, 1).half().to(cuda_target.torch_device))
    epilogue = Epilogue(None, LINEAR, None, LINEAR, [(view_of(cuda_target, random(1, 8, 4, 4))[0], 0)])
    with pytest.raises(ValueError, match=message), cuda_target.kernels() as kernels:
        kernels.window_layer(change.get("kind", "convolution"), change.get("window", Window()), x, weights, epilogue)
