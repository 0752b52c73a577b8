"""`tile` reaches every way of running a Detector."""

import asyncio
import pickle

import numpy as np
import pytest

from yolort import Detector
from yolort.core.frame import as_frame
from yolort.core.tiles import detect_tiled
from yolort.images import builtin_images, read_rgb


@pytest.mark.slow
def test_calls_and_streams_tile_when_asked(tiny_plan):
    frame = np.ascontiguousarray(read_rgb(builtin_images()[0])[:150, :200])
    with Detector(tiny_plan, conf=0.05) as plain, Detector(tiny_plan, conf=0.05, tile=True) as tiling:
        wanted = detect_tiled(plain.detect, as_frame(frame), plain.spec, plain.settings()).to_json()
        assert tiling(frame, tile=False).to_json() == plain(frame).to_json() != wanted
        with pickle.loads(pickle.dumps(tiling)) as copy:
            results = [plain(frame, tile=True), *tiling([frame, frame]), copy(frame)]
        results += [asyncio.run(plain.acall(frame, tile=True))]
        results += [result.detections for result in (*plain.stream(frame, tile=True), *tiling.stream(frame))]
    assert [found.to_json() for found in results] == [wanted] * 7
