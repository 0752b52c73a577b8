"""A plan of ultralytics' family pads each frame only to its stride, and a static file is built at any size."""

import numpy as np
import pytest
from models import onnx_files as files
from support.models import arrays, assert_same_boxes

import yolort
from yolort import _C, Detector, YolortError
from yolort.core import reference
from yolort.core.frame import as_frame
from yolort.core.plan import read_plan
from yolort.images import builtin_images, read_rgb
from yolort.models.onnx.importer import import_onnx

pytestmark = pytest.mark.skipif(not _C.instruction_sets(), reason="this processor has no AVX2")
PHOTO = read_rgb(builtin_images()[1])[..., ::-1]


def with_positions(net, x):
    return net.Add(x, net.random.normal(size=(1, 16, files.HEIGHT // 16, files.WIDTH // 16)))


def boxes_at(size, file, frame, settings):
    """What the file gives with the frame fitted into exactly that size."""
    model = import_onnx(file, size=size)
    image, geometry = reference.preprocess(as_frame(frame), size, model.spec.resize, model.spec.preprocessing)
    return reference.nms(*reference.decode(model.reference(image, None), model.spec, settings), geometry, settings)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return files.saved(files.v8(net=files.Net(block=files.attention)), tmp_path_factory.mktemp("any shape"))


@pytest.fixture(scope="module")
def record(file):
    return yolort.build(file.with_suffix(".plan"), file, size=160, backend="cpu", precision="fp32")


@pytest.fixture
def detector(file, record):
    with Detector(file.with_suffix(".plan"), conf=0.05, max_det=20) as opened:
        yield opened


def test_the_build_verifies_three_shapes(record):
    assert [tuple(size) for size in record["verification"]["sizes"]] == [(160, 160), (160, 96), (96, 160)]


@pytest.mark.parametrize(
    ("rows", "columns", "size"),
    [(180, 320, (160, 96)), (300, 100, (64, 160)), (20, 400, (160, 16)), (99, 99, (160, 160))],
)
def test_a_frame_is_padded_only_to_the_stride(rows, columns, size, file, detector):
    frame = PHOTO[:rows, :columns]
    for rect, computed in (True, size), (False, (160, 160)):
        found, wanted = detector(frame, rect=rect), boxes_at(computed, file, frame, detector.settings())
        clear = wanted[1][-1] + 1e-4  # boxes in the grey padding tie, and max_det may cut among them
        assert_same_boxes(found[found.confidence > clear], tuple(part[wanted[1] > clear] for part in wanted), least=5)


def test_no_shape_leaves_a_trace_in_a_later_one(detector):
    frames = [PHOTO[:rows, :columns] for side in range(20, 300, 20) for rows, columns in ((side, 300), (300, side))]
    alone = [arrays(detector(frame)) for frame in frames]
    for found, wanted in zip(detector(frames[::-1]), alone[::-1], strict=True):
        assert all(map(np.array_equal, arrays(found), wanted))


def test_a_darknet_plan_keeps_one_size(tiny_plan):
    assert read_plan(tiny_plan).info.stride == 0


@pytest.mark.parametrize("backend", ["cpu", "openvino", "cuda"])
def test_a_static_file_is_built_at_another_size_on_each_backend(backend, file, tmp_path):
    yolort.build(tmp_path / "e.plan", file, size="128x48", backend=backend, precision="fp32")
    info = read_plan(tmp_path / "e.plan").info
    assert (info.spec.size, info.head_shapes[0][1:], info.stride) == ((128, 48), (6, 16), 16 * (backend == "cpu"))


def test_a_graph_that_depends_on_its_size_keeps_it(tmp_path):
    file = files.saved(files.v8(net=files.Net(block=with_positions)), tmp_path)
    assert import_onnx(file).stride == 0
    with pytest.raises(YolortError, match="size"):
        import_onnx(file, size=160)


def test_a_size_that_the_stride_does_not_divide(file):
    with pytest.raises(YolortError, match=r"divisible by 16\. Use 160x160"):
        import_onnx(file, size=150)
