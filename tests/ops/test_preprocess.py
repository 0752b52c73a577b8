import numpy as np
import pytest
import torch

from yolort import _C, Frame, ops
from yolort.core.frame import as_frame
from yolort.core.preprocessing import Preprocessing
from yolort.ops import reference

cv2 = pytest.importorskip("cv2")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


FRAMES = {
    "one pixel": noise(1, 1, 3),
    "a line": noise(1, 989, 3),
    "a column": noise(989, 1, 3),
    "smaller": noise(19, 31, 3),
    "the same size": noise(64, 96, 3),
    "three times the size": noise(192, 288, 3),
    "larger": noise(333, 211, 3),
    "a crop": noise(200, 300, 3)[11:122, 7:250],
    "flipped, channels too": noise(70, 90, 3)[::-1, ::-1, ::-1],
    "channels reversed": noise(70, 90, 3)[..., ::-1],
    "every other pixel": noise(140, 180, 3)[::2, ::2],
    "channels first": noise(3, 111, 77),
    "alpha": noise(50, 61, 4),
    "grey": noise(50, 61),
    "nv12": Frame.nv12(noise(90, 122), noise(45, 122, seed=1), "bt709"),
    "i420, odd sizes": Frame.i420(noise(91, 123), noise(46, 62, seed=1), noise(46, 62, seed=2), full_range=True),
}


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
@pytest.mark.parametrize("size", [(96, 64), (19, 111)])
def test_a_mixed_batch_equals_the_reference(target, resize, size):
    frames = [as_frame(frame) for frame in FRAMES.values()]
    actual, geometry = ops.preprocess(frames, size, resize, device=target)
    expected, expected_geometry = reference.preprocess(frames, size, resize)
    torch.testing.assert_close(geometry.cpu(), expected_geometry)
    for name, got, wanted in zip(FRAMES, actual.cpu(), expected, strict=True):
        is_yuv = isinstance(FRAMES[name], Frame)  # fixed point may round a rare pixel the other way
        assert (got - wanted).abs().max() < (1.01 / 255 if is_yuv else 1e-4), name
        assert (got - wanted).abs().mean() < 2e-5, name


FAMILIES = {
    "ultralytics": Preprocessing(114, rounding="nearest", one_ratio=True, eight_bit=True),
    "yolox": Preprocessing(114, "corner", one_ratio=True, eight_bit=True, color="bgr", white=255),
    "imagenet": Preprocessing(114, "corner", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("size", [(96, 64), (19, 111)])
def test_each_familys_input_equals_the_reference(target, family, size):
    frames, how = [as_frame(frame) for frame in FRAMES.values() if not isinstance(frame, Frame)], FAMILIES[family]
    actual, geometry = ops.preprocess(frames, size, "letterbox", how, device=target)
    expected, expected_geometry = reference.preprocess(frames, size, "letterbox", how)
    torch.testing.assert_close(geometry.cpu(), expected_geometry)
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=5e-4 * how.white)


@pytest.mark.parametrize("shape", [(108, 192), (144, 192), (333, 500), (128, 128)])
def test_an_eight_bit_resize_has_opencvs_levels(target, shape):
    bgr = noise(*shape, 3)
    actual = ops.preprocess([bgr], (64, 48), "stretch", FAMILIES["yolox"], device=target)[0][0].cpu()
    assert np.array_equal(actual.round().permute(1, 2, 0), cv2.resize(bgr, (64, 48)))


def test_half_precision_is_the_rounded_float(target):
    frames = [FRAMES["larger"], FRAMES["nv12"]]
    half, full = (ops.preprocess(frames, 64, dtype=dtype, device=target)[0] for dtype in (torch.float16, torch.float32))
    assert torch.equal(half, full.half())


def test_letterbox_worked_by_hand(target):
    blue = np.full((10, 40, 3), (255, 0, 51), np.uint8)
    actual, geometry = ops.preprocess([blue], (8, 5), "letterbox", device=target)
    assert geometry.tolist() == [[5, 5, 0, 1, 40, 10]]
    assert actual[0, :, :, 3].T.cpu().numpy() == pytest.approx(
        np.array([[0.5] * 3] + [[0.2, 0, 1]] * 2 + [[0.5] * 3] * 2)
    )


def test_resizing_is_opencvs(target):
    frame = FRAMES["larger"]
    expected = cv2.resize(frame.astype(np.float32) / 255, (96, 64))[..., ::-1].transpose(2, 0, 1)
    assert ops.preprocess([frame], (96, 64), device=target)[0][0].cpu().numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["nv12", "i420, odd sizes"])
def test_yuv_gives_exactly_the_input_of_its_bgr(target, name):
    inputs, _ = ops.preprocess([FRAMES[name], FRAMES[name].bgr()], (96, 64), device=target)
    assert torch.equal(inputs[0], inputs[1])


def test_yuv_conversion_is_opencvs():
    packed = cv2.cvtColor(noise(60, 80, 3), cv2.COLOR_BGR2YUV_I420)
    u, v = packed[60:].reshape(2, 30, 40)
    difference = Frame.i420(packed[:60], u, v).bgr().astype(int) - cv2.cvtColor(packed, cv2.COLOR_YUV2BGR_I420)
    assert np.abs(difference).max() <= 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_interleaved_layout_and_an_empty_table_row(cuda_target, dtype):
    pixels = cuda_target.upload(FRAMES["larger"])
    table = np.zeros((2, _C.FRAME_BYTES), np.uint8)
    output = cuda_target.empty((2, _C.INTERLEAVED_CHANNELS, 40, 56), dtype, channels_last=True)
    with cuda_target.kernels() as kernels:
        kernels.describe(
            [Frame("bgr", (pixels,)).native],
            56,
            40,
            Preprocessing().fields("letterbox"),
            table[:1],
            np.empty((1, 6), np.float32),
        )
        kernels.preprocess(cuda_target.upload(table), output)
    assert torch.equal(output[:1, :3].cpu(), ops.preprocess([FRAMES["larger"]], (56, 40), "letterbox", dtype=dtype)[0])
    assert not output[1].any()
    assert not output[:, 3:].any()
