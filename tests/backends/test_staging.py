"""How a host frame's bytes are copied for the GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from yolort import _C, Frame
from yolort.backends.cuda_graph.buffers import pack, rows_read
from yolort.core.preprocessing import Preprocessing

BGR = np.random.default_rng(0).integers(0, 256, (36, 64, 3), np.uint8)
steps = st.sampled_from([1, -1, 2, -3, 9])


@given(st.permutations(range(3)), steps, steps, st.sampled_from([1, -1]), st.integers(1, 64))
def test_the_strides_lead_to_the_same_pixels(order, down, across, channels, width):
    stored = np.ascontiguousarray(BGR.transpose(order)).transpose(np.argsort(order))
    view = stored[:, :width][::down, ::across, ::channels]
    runs, offset, strides = pack(view)
    assert runs.size <= 4 * view.size
    staged, needed = np.zeros(runs.size, np.uint8), np.arange(len(view)) % 3 == 1
    pack(view).copy_to(staged, needed)
    assert np.array_equal(as_strided(staged[offset:], view.shape, strides)[needed], view[needed])
    assert np.array_equal(as_strided(runs.flatten()[offset:], view.shape, strides), view)


@pytest.mark.parametrize(
    "view", [BGR, BGR[..., ::-1], BGR[::-1, ::-1], np.ascontiguousarray(BGR.transpose(2, 0, 1)).transpose(1, 2, 0)]
)
def test_a_reversed_or_channels_first_frame_is_one_run(view):
    runs = pack(view).runs
    assert (runs.shape, runs.strides) == ((BGR.size,), (1,))


@given(st.integers(1, 400), st.sampled_from([8, 24, 40]), st.booleans(), st.booleans())
def test_the_rows_that_are_left_out_do_not_change_the_input(height, side, eight_bit, is_yuv):
    random = np.random.default_rng(height)
    shapes = [(height, 30), (-(-height // 2), 15, 2)] if is_yuv else [(height, 30, 3)]
    planes, staged = ([random.integers(0, 256, shape, np.uint8) for shape in shapes] for _ in "ab")
    fields = Preprocessing(eight_bit=eight_bit).fields("letterbox")
    for plane, target in zip(planes, staged, strict=True):
        pack(plane).copy_to(target.reshape(-1), rows_read((30, height), len(plane), (side, side), fields))
    inputs = np.empty((2, 3, side, side), np.float32)
    frames = [Frame("nv12" if is_yuv else "bgr", tuple(arrays)).native for arrays in (planes, staged)]
    _C.Cpu(1).preprocess(frames, fields, inputs, np.empty((2, _C.GEOMETRY_WORDS), np.float32))
    assert np.array_equal(*inputs)


@pytest.mark.parametrize("columns", [slice(None), slice(5, 1925)], ids=["whole", "cropped"])
def test_a_third_of_a_1080p_frame_is_copied_for_640(columns):
    frame = np.ones((1080, 1930 if columns.start else 1920, 3), np.uint8)[:, columns]
    target = np.zeros(pack(frame).runs.size, np.uint8)
    pack(frame).copy_to(target, rows_read((1920, 1080), 1080, (640, 640), Preprocessing().fields("letterbox")))
    assert target.mean() == pytest.approx(1 / 3, abs=0.002)
