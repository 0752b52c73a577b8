"""How a host frame's bytes are copied for the GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from yolort.backends.cuda_graph.buffers import pack

BGR = np.random.default_rng(0).integers(0, 256, (36, 64, 3), np.uint8)
steps = st.sampled_from([1, -1, 2, -3, 9])


@given(st.permutations(range(3)), steps, steps, st.sampled_from([1, -1]), st.integers(1, 64))
def test_the_strides_lead_to_the_same_pixels(order, down, across, channels, width):
    stored = np.ascontiguousarray(BGR.transpose(order)).transpose(np.argsort(order))
    view = stored[:, :width][::down, ::across, ::channels]
    runs, offset, strides = pack(view)
    assert runs.size <= 4 * view.size
    assert np.array_equal(as_strided(runs.flatten()[offset:], view.shape, strides), view)


@pytest.mark.parametrize(
    "view", [BGR, BGR[..., ::-1], BGR[::-1, ::-1], np.ascontiguousarray(BGR.transpose(2, 0, 1)).transpose(1, 2, 0)]
)
def test_a_reversed_or_channels_first_frame_is_one_run(view):
    runs = pack(view).runs
    assert (runs.shape, runs.strides) == ((BGR.size,), (1,))
