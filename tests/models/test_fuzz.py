"""Whatever a file holds, reading it gives a result or a YolortError. Refusing everything does not pass."""

import contextlib
import hashlib
import json
import re

import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.layers import every_layer
from support.models import TINY_CFG

import yolort
from yolort import Detector, YolortError
from yolort.core.plan import read_plan
from yolort.core.tree import read_tree
from yolort.models import checkpoint
from yolort.models.load import start_model

fuzz = settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
LEAST_ACCEPTED = 10
WORDS = st.sampled_from(
    " 0 -1 1 2 3 7 -9 1e9 4000000000 nan inf 1.5 , ,, 1,2 -1,-2 a ² ٣ = [route] [yolo] [net] \0".split(" ")
)
JUNK = st.sampled_from(
    [None, True, -1, 0, 1, 3, 1.5, 10**12, float("nan"), float("inf"), "", "x", [], [1], [[1, 2]], {}]
)
EDITS = st.lists(st.tuples(st.integers(0, 10**4), WORDS), min_size=1, max_size=3)


@pytest.fixture
def accepted():
    """A test adds each input that gave a sound result. All of a test's examples share the one set."""
    inputs = set()
    yield inputs
    assert len(inputs) >= LEAST_ACCEPTED, "nearly every input was refused"


def edited(text, edits):
    parts = re.split(r"([=\s]+)", text)
    for at, word in edits:
        parts[2 * at % (len(parts) + 1)] = word
    return "".join(parts)


def with_junk(value, data):
    """`value`, with one part of it, at any depth, replaced."""
    if not isinstance(value, dict | list) or not value or not data.draw(st.integers(0, 5)):
        return data.draw(JUNK)
    key = data.draw(st.sampled_from(sorted(value) if isinstance(value, dict) else range(len(value))))
    value[key] = with_junk(value[key], data)
    return value


@pytest.mark.slow
@pytest.mark.parametrize("base", ["tiny", "every layer"])
@fuzz
@given(edits=EDITS)
def test_cfg(base, edits, tmp_path, accepted):
    """A cfg that is accepted also runs, and gives the shapes that it promises."""
    text = TINY_CFG if base == "tiny" else every_layer(tmp_path).read_text()
    (tmp_path / "f.cfg").write_text(edited(text, edits), "utf-8")
    with contextlib.suppress(YolortError), torch.no_grad():
        model = start_model(tmp_path / "f.cfg", None, ["a", "b", "c"], None).eval()
        heads = model(torch.zeros(1, 3, *model.spec.size[::-1]))
        assert not model.spec.heads or [head.shape[1:] for head in heads] == model.head_shapes()
        accepted.add(edited(text, edits))


@fuzz
@given(header=st.binary(max_size=24), kept=st.integers(0, 24), cut=st.integers(0, 9))
def test_weights(header, kept, cut, tiny_files, tmp_path, accepted):
    content = tiny_files[1].read_bytes()
    (tmp_path / "f.weights").write_bytes(
        content := content[:kept] + header + content[kept + len(header) : len(content) - cut]
    )
    with contextlib.suppress(YolortError):
        model = yolort.load_model(tiny_files[0], tmp_path / "f.weights")
        assert len(content) - 4 * model.network.stored_count() in (16, 20)
        accepted.add(content)


@pytest.mark.parametrize("text", ["a -1\nb -1\nc 0\nd 0\ne 3\n", "a\n b\n  c\n d\ne\n"])
@fuzz
@given(edits=EDITS)
def test_tree(text, edits, tmp_path, accepted):
    (tmp_path / "f.tree").write_text(edited(text, edits), "utf-8")
    with contextlib.suppress(YolortError):
        tree, names = read_tree(tmp_path / "f.tree")
        assert tree.table.shape == (len(names), 4)
        accepted.add(edited(text, edits))


@fuzz
@given(data=st.data())
def test_a_plan_with_a_false_header_and_a_true_checksum(data, tiny_plan, tmp_path, accepted):
    start, *weights, _ = read_plan(tiny_plan).file_parts()
    header = json.dumps(with_junk(json.loads(start[12:]), data)).encode()
    content = b"\x89yolort\n" + len(header).to_bytes(4, "little") + header + b"".join(weights)
    (tmp_path / "f.plan").write_bytes(content + hashlib.sha256(content).digest())
    with contextlib.suppress(YolortError), Detector(tmp_path / "f.plan") as detector:
        assert detector(torch.zeros(3, 20, 30, dtype=torch.uint8), conf=0.01).xyxy.shape[1] == 4
        accepted.add(header)


def forged(tiny_files, path, change):
    checkpoint.save_checkpoint(yolort.load_model(tiny_files[0]), path)
    with safetensors.safe_open(path, "pt") as file:
        text = json.dumps(change(json.loads(file.metadata()["yolort"])))
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save(tensors, {"yolort": text, "sha256": checkpoint._digest(text, tensors)}))
    return path


@pytest.mark.slow
@fuzz
@given(data=st.data())
def test_a_checkpoint_with_a_false_header_and_a_true_checksum(data, tiny_files, tmp_path, accepted):
    path = forged(tiny_files, tmp_path / "f.safetensors", lambda fields: with_junk(fields, data))
    with contextlib.suppress(YolortError):
        assert len(yolort.load_model(path).head_shapes()) == 2
        with safetensors.safe_open(path, "pt") as file:
            accepted.add(file.metadata()["yolort"])


def test_a_checkpoint_cannot_name_another_file(tiny_files, tmp_path):
    architecture = {"kind": "timm", "family": "yolov3", "width": 64, "backbone": f"local-dir:{tmp_path}"}
    with pytest.raises(YolortError, match="is not a known model"):
        yolort.load_model(forged(tiny_files, tmp_path / "f.safetensors", lambda f: f | {"architecture": architecture}))
