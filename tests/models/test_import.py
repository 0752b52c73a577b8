import hashlib
import http.server
import os
import shutil
import struct
import threading
from dataclasses import replace

import pytest
import torch
from support.models import TINY_CFG

from benchmarks.seeded import seeded_model
from yolort import YolortError, load_model
from yolort.models import published
from yolort.models.checkpoint import read_checkpoint, save_checkpoint
from yolort.models.darknet.weights import write_weights
from yolort.models.load import start_model

IMAGES = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def load(tiny_files, tmp_path):
    """The tiny model, with its cfg's text or its weights' bytes changed."""

    def changed(cfg=lambda text: text, weights=lambda content: content, **options):
        (tmp_path / "my.cfg").write_bytes(cfg(TINY_CFG).encode())
        (tmp_path / "my.weights").write_bytes(weights(tiny_files[1].read_bytes()))
        return load_model(tmp_path / "my.cfg", **options)

    return changed


def assert_same(a, b):
    assert a.spec == b.spec
    torch.testing.assert_close(a(IMAGES), b(IMAGES), rtol=0, atol=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.upper(),
        lambda text: text.replace("=", "\t= ").replace("\n", " \n\n  "),
        lambda text: text.replace("size=3", "size=3 # a comment, too\n; another\nsize=5\npadding="),
        lambda text: text.replace("40,32", "40,32,").replace("convolutional", "conv"),
    ],
)
def test_a_cfg_as_people_save_it(load, change):
    assert_same(load(cfg=change), load())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size=3", "size=3\nantialiasing=1", r"my.cfg:11: \[convolutional\] antialiasing=1 changes the result"),
        ("[maxpool]", "[maxpool]\nmaxpool_zero_nonmax=1", "maxpool_zero_nonmax=1 changes the result"),
        ("[maxpool]", "maxpool]", "neither a .section. nor"),
        ("from=-2", "from=-2\ndontload=1", "dontload=1 changes the result"),
        ("[maxpool]", "[lstm]", r"my.cfg:15: \[lstm\] is not a supported layer"),
        ("activation=leaky", "activation=elu", "my.cfg:13: .* activation=elu is not supported"),
        ("activation=leaky", "activation=leaky # usual", "Remove the comment"),
        ("layers=-3", "layers=-3 # or -4, -5", "comma in its comment"),
        ("layers=-3", "layers=40", "cannot read layer 40"),
        ("layers=-3", "layers=-1", "reads a head's output"),
        ("classes=3", "classes=4", "Set filters=18"),
        ("num=4", "num=4\nscale_x_y=1,05", "decimals with a point"),
        ("num=4", "num=3", "past num=3"),
        ("filters=8", "filters=eight", "filters=eight is not a number"),
        ("filters=8", "filters=90000000", "over the limit"),
        ("width=64", "width=72", "divisible by 32"),
        ("[net]", "<html>", "neither a .section. nor"),
    ],
)
def test_a_bad_cfg_is_refused_by_name_and_line(load, old, new, message):
    with pytest.raises(YolortError, match=message):
        load(cfg=lambda text: text.replace(old, new, 1))


@pytest.mark.parametrize("section", ["[net]", "[maxpool]"])
def test_a_stray_word_is_reported_once(load, caplog, section):
    assert_same(load(cfg=lambda text: text.replace(section, f"{section}\nTraining", 1)), load())
    assert caplog.text.count("'Training' is not a key=value") == 1


@pytest.mark.parametrize(("comment", "encoding"), [("训练", "gbk"), ("表示", "shift_jis"), ("entraîné", "cp1252")])
def test_comments_may_be_in_any_encoding(load, tmp_path, comment, encoding):
    clean = load()
    text = f"# {comment}\n" + TINY_CFG.replace("size=3", f"size=3 # {comment}")
    (tmp_path / "my.cfg").write_bytes(text.encode(encoding))
    assert_same(load_model(tmp_path / "my.cfg"), clean)
    (tmp_path / "my.cfg").write_text(text, "utf-16")
    with pytest.raises(YolortError, match="UTF-8"):
        load_model(tmp_path / "my.cfg")


def test_a_size_that_does_not_fit_is_rounded_up_in_the_message(load):
    with pytest.raises(YolortError, match=r"^the size 3840x2164 does not fit.*Use 3840x2176"):
        load(size="3840x2164")
    with pytest.raises(YolortError, match=r"^the size 3840x2160 does not fit.*Use 3840x2176"):
        start_model("yolov3-tiny", None, ["a"], "3840x2160")


def test_a_model_and_a_checkpoint_must_agree(tiny_files, tmp_path):
    trained = start_model(tiny_files[0], None, ["one class"], 96).eval()
    for name in "ab":
        save_checkpoint(trained, path := tmp_path / f"{name}.safetensors")
    assert_same(load_model(tiny_files[0], path), trained)
    assert_same(load_model(path, path), trained)
    (other := tmp_path / "other.cfg").write_text(TINY_CFG.replace("leaky", "mish", 1))
    for model in "yolov3", "yolov3-resnet18", other:
        with pytest.raises(YolortError, match=r"b\.safetensors: holds another network"):
            load_model(model, path)
    with pytest.raises(YolortError, match="are two checkpoints"):
        load_model(tmp_path / "a.safetensors", path)


def test_an_unknown_key_is_reported(load, caplog):
    load(cfg=lambda text: text.replace("size=3", "size=3\nsizes=4", 1))
    assert "my.cfg:11: [convolutional] sizes is not a known key" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-4], r"has 18,544 bytes but .*my.cfg needs 18,548: it is truncated"),
        (lambda content: content + bytes(4), "has 18,552 bytes but .* needs 18,548: it is of another cfg"),
        (lambda content: content[:7], "only 7 bytes"),
        (lambda content: b"\n<!DOCTYPE html><title>404</title>", "is an HTML page"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda content: b"PK\3\4" + content[4:], "does not start like Darknet weights"),
        (lambda content: content[:-4] + struct.pack("<f", float("nan")), "layer 11 holds NaN"),
    ],
)
def test_bad_weights(load, change, message):
    with pytest.raises(YolortError, match="my.weights: .*" + message):
        load(weights=change)


def test_the_header_gives_its_own_length_and_the_resize_mode(load):
    assert_same(load(weights=lambda content: struct.pack("<4I", 0, 1, 0, 7) + content[20:]), load())
    pjreddie = {"weights": lambda content: struct.pack("<3I", 0, 2, 0) + content[12:]}
    assert load().spec.resize == load(**pjreddie, resize="stretch").spec.resize == "stretch"
    assert load(**pjreddie).spec.resize == "letterbox"
    assert load(cfg=lambda text: text.replace("[net]", "[net]\nletter_box=1")).spec.resize == "letterbox"


def test_names(load, tmp_path):
    assert load().spec.names == ("class 0", "class 1", "class 2")
    (tmp_path / "obj.NAMES").write_bytes("\ufeffant\r\n\r\nhoney bee \r\n猫\r\n\r\n".encode())
    (tmp_path / "other.names").write_text("a\nb\n")
    assert load().spec.names == ("ant", "honey bee", "猫")
    with pytest.raises(YolortError, match=r"other\.names: has 2 names, but the model has 3"):
        load(names=tmp_path / "other.names")


def test_a_checkpoint_holds_the_whole_model(load, tmp_path):
    model = load(size="96x32", resize="letterbox", names=["a", "b", "猫"])
    save_checkpoint(model, tmp_path / "m.safetensors", {"step": torch.tensor(7)}, {"epoch": 2})
    again, tensors, extra = read_checkpoint(tmp_path / "m.safetensors")
    assert_same(again, model)
    assert (tensors["step"].item(), extra) == (7, {"epoch": 2})


@pytest.mark.parametrize("at", [0, 3, 9, 200, 1500, -9000, -1])
def test_a_checkpoint_with_a_flipped_byte(load, tmp_path, at):
    save_checkpoint(load(), path := tmp_path / "m.safetensors")
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)
    with pytest.raises(YolortError, match=r"m\.safetensors: "):
        load_model(path)


@pytest.mark.parametrize("source", ["weights", "backbone", "checkpoint"])
def test_training_starts_from_weights_of_another_class_count(tiny_files, tmp_path, source):
    cfg, weights = tiny_files
    trained = load_model(cfg)
    if source == "backbone":
        floats = sum(tensor.numel() for layer in trained.network.steps[:4] for tensor in layer.stored())
        (weights := tmp_path / "tiny.conv.4").write_bytes(tiny_files[1].read_bytes()[: 20 + 4 * floats])
    elif source == "checkpoint":
        save_checkpoint(trained, weights := tmp_path / "best.safetensors")
    started = start_model(cfg, weights, list("abcde"), 96)
    assert started.head_shapes() == [(20, 6, 6), (20, 12, 12)]
    torch.testing.assert_close(started.network.steps[3].stored(), trained.network.steps[3].stored(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def tiny_v3(tmp_path_factory):
    write_weights(seeded_model("yolov3-tiny", size=64).network, path := tmp_path_factory.mktemp("v3") / "w.weights")
    return path


@pytest.fixture
def mirror(tiny_v3, tmp_path, monkeypatch):
    """A server on loopback whose seeded file stands as the published yolov3-tiny."""
    served = shutil.copy(tiny_v3, tmp_path / "yolov3-tiny.weights")
    known = published.PUBLISHED["yolov3-tiny"]._replace(digest=hashlib.md5(served.read_bytes()).hexdigest())
    monkeypatch.setitem(published.PUBLISHED, "yolov3-tiny", known)

    def handler(*arguments):
        return http.server.SimpleHTTPRequestHandler(*arguments, directory=tmp_path)

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("YOLORT_WEIGHTS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("YOLORT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()


def test_published_weights_are_downloaded_once_and_get_their_mask(mirror, caplog):
    caplog.set_level("INFO", "yolort")
    model = load_model("yolov3-tiny")
    assert model.spec.heads[1].anchors == ((23, 27), (37, 58), (81, 82))
    assert "mask 1,2,3" in caplog.text
    mirror.unlink()
    assert load_model("yolov3-tiny").spec == model.spec


def test_the_second_host_serves_when_the_first_fails(mirror, tmp_path, monkeypatch):
    host = os.environ["YOLORT_WEIGHTS_URL"]
    monkeypatch.delenv("YOLORT_WEIGHTS_URL")
    (tmp_path / "moved").write_text("<html>moved</html>")
    urls = f"{host}/gone", f"{host}/moved", f"{host}/{mirror.name}"
    known = published.PUBLISHED["yolov3-tiny"]
    monkeypatch.setitem(published.PUBLISHED, "yolov3-tiny", known._replace(urls=urls[:2]))
    with pytest.raises(YolortError, match=r"cannot be downloaded \(HTTP 404.*fail the checksum"):
        published.download("yolov3-tiny")
    monkeypatch.setitem(published.PUBLISHED, "yolov3-tiny", known._replace(urls=urls))
    assert published.download("yolov3-tiny").read_bytes() == mirror.read_bytes()


@pytest.mark.parametrize("name", ["yolo-fastest", "yolo-fastest-xl"])
def test_yolo_fastest_by_name_is_the_makers_model(name, mirror, data, tmp_path):
    cfg = data / "models/yolo-fastest" / f"{name.replace('fastest', 'fastest-1.1')}.cfg"
    shutil.copy(cfg.with_suffix(".weights"), tmp_path)
    by_name, from_files = load_model(name), load_model(cfg)
    assert by_name.spec == from_files.spec
    image = torch.rand(1, 3, 320, 320, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        assert all(map(torch.equal, by_name(image), from_files(image)))


def test_a_mirrors_password_is_never_shown(mirror, monkeypatch, capfd):
    monkeypatch.setenv("YOLORT_WEIGHTS_URL", os.environ["YOLORT_WEIGHTS_URL"].replace("//", "//me:hunter2@"))
    assert published.download("yolov3-tiny").read_bytes() == mirror.read_bytes()
    with pytest.raises(YolortError, match="404") as caught:
        published.download("yolov3")
    assert "hunter2" not in f"{caught.value} {caught.value.__cause__} {capfd.readouterr()}"


def test_other_weights_keep_the_cfgs_mask(tiny_v3):
    assert load_model("yolov3-tiny", tiny_v3).spec.heads[1].anchors == ((10, 14), (23, 27), (37, 58))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.write_text("<html>moved</html>"), "fail the checksum"),
        (lambda path: path.write_bytes(path.read_bytes() * 3), "fail the checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"), "fail the checksum"),
        (lambda path: path.unlink(), "cannot be downloaded .*404"),
    ],
)
def test_a_wrong_download_never_enters_the_cache(mirror, tmp_path, change, message):
    change(mirror)
    with pytest.raises(YolortError, match=message):
        load_model("yolov3-tiny")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_spec_survives_json(load):
    spec = replace(load().spec, diou_beta=0.6)
    assert type(spec).from_json(spec.to_json()) == spec
