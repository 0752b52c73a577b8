"""The compiled module checks what Python hands it."""

import contextlib

import numpy as np
import pytest
import torch
from support.cases import REGION, TREE, make_spec, random_heads, random_truths

from yolort import _C
from yolort.core.frame import as_frame
from yolort.ops import LossConfig, Settings

SPOILERS = {
    "type": lambda a: a.astype(np.float64),
    "byte order": lambda a: a.astype(">f4"),
    "shorter": lambda a: a[:-1],
    "rank": lambda a: a[None],
    "list": lambda a: a.tolist(),
    "meta": lambda a: torch.from_numpy(a).to("meta"),
    "misaligned": lambda a: np.ndarray(a.shape, a.dtype, bytearray(a.nbytes + 1), 1),
    "strided": lambda a: np.repeat(a[..., None, :], 3, -2)[..., 0, :] if a.ndim > 1 else np.repeat(a, 2)[::2],
}


def arguments(op):
    """Valid ones, for a batch of two."""
    spec = make_spec(REGION, 8, (96, 64), tree=TREE)
    heads = [head.numpy() for head in random_heads(spec)]
    boxes, floats, ints = spec.head_fields().box_count([heads[0].shape]), np.float32, np.int32
    described, geometry = [heads, spec.head_fields(), spec.tree.table.copy()], np.ones((2, 6), floats)
    if op == "preprocess":
        return [
            [as_frame(np.zeros((5, 7, 3), np.uint8)).native] * 2,
            spec.preprocessing.fields("letterbox"),
            np.zeros((2, 3, 8, 8), floats),
            geometry,
        ]
    if op == "region_loss":
        workspace = np.zeros(_C.region_loss_workspace(2, boxes, 9) // 4, ints)
        outputs = np.zeros((2, 3), floats), np.zeros((2, 3), ints), [np.zeros_like(heads[0])]
        return [
            *described,
            LossConfig().packed(0),
            random_truths(spec).numpy(),
            np.ones(2, floats),
            workspace,
            *outputs,
        ]
    shared = [*described, *(np.stack([row] * 2) for row in Settings().packed(spec))]
    shared += [np.zeros((2, boxes), floats), np.zeros((2, boxes, _C.RECORD_WORDS), ints)]
    results = np.zeros((2, 9, 4), floats), np.zeros((2, 9), floats), np.zeros((2, 9), ints), np.zeros(2, ints)
    return shared if op == "decode" else [*shared, geometry, *results, np.zeros((2, 9), ints)]


@pytest.mark.parametrize("how", SPOILERS)
@pytest.mark.parametrize("op", ["preprocess", "decode", "nms", "region_loss"])
def test_every_wrong_array_is_refused(op, how):
    run, valid = getattr(_C.Cpu(2), op), arguments(op)
    run(*valid)
    for index, argument in enumerate(valid):
        array = argument[0] if isinstance(argument, list) else argument
        if isinstance(array, np.ndarray):
            spoilt = SPOILERS[how](array)
            with pytest.raises((ValueError, TypeError)):
                run(*valid[:index], [spoilt] if isinstance(argument, list) else spoilt, *valid[index + 1 :])


@pytest.mark.parametrize("field", range(8))
@pytest.mark.parametrize("value", [0, -1, 2**31 - 1])
def test_a_wrong_head_description_is_refused_or_harmless(field, value):
    heads, described, *rest = arguments("decode")
    wrong = [value] if isinstance(described[field], list) else value
    with contextlib.suppress(ValueError):
        _C.Cpu(1).decode(heads, described._replace(**{described._fields[field]: wrong}), *rest)
    assert np.isfinite(rest[-2]).all()


@pytest.mark.parametrize("op", ["decode", "region_loss"])
@pytest.mark.parametrize("seed", range(10))
def test_a_tree_table_of_noise_stays_in_bounds(op, seed):
    """As trtexec would fill it. The sanitised build is what would notice a stray read."""
    valid = arguments(op)
    valid[2][:] = np.random.default_rng(seed).choice([-(2**31), -2, -1, 0, 1, 3, 7, 8, 9, 2**31 - 1], valid[2].shape)
    getattr(_C.Cpu(1), op)(*valid)
    assert not np.isinf(valid[-2]).any()


@pytest.mark.parametrize(
    ("layout", "shapes"),
    [
        ("bgr", [(4, 4)]),
        ("bgr", [(0, 4, 3)]),
        ("yuv", [(4, 4, 3)]),
        ("nv12", [(4, 4)]),
        ("nv12", [(5, 4), (2, 2, 2)]),
        ("i420", [(4, 5), (2, 3), (2, 2)]),
    ],
)
def test_planes_that_do_not_fit(layout, shapes):
    with pytest.raises(ValueError, match="frame"):
        _C.to_bgr((layout, [np.zeros(shape, np.uint8) for shape in shapes], (0.3, 0.1), False))
