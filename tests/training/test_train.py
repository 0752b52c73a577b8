import csv
import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from yolort.common.errors import YolortError
from yolort.common.runs import newest_checkpoint
from yolort.models.checkpoint import read_checkpoint
from yolort.models.load import load_model
from yolort.training import detection, loop, schedule
from yolort.training.learner import Learner
from yolort.training.train import train

CPU = {"device": "cpu", "precision": "fp32"}


def rows(folder):
    with (Path(folder) / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def weights(path):
    return read_checkpoint(path)[0].state_dict()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "loss"), [("yolo", "default"), ("region", "default"), ("yolo", "yolo"), ("region", "region")]
)
def test_learns_from_scratch(shapes, cfgs, kind, loss):
    run = train(shapes, cfgs[kind], epochs=40, loss=loss, lr=0.01, multi_scale=False, **CPU)
    assert run.scores["ap50"] > 0.5
    assert run.learned


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_learns_on_a_gpu(shapes, cfgs, precision):
    assert (
        train(shapes, cfgs["yolo"], epochs=60, batch=4, lr=0.01, device="cuda", precision=precision).scores["ap50"]
        > 0.5
    )


@pytest.mark.slow
def test_fine_tunes_darknet_weights_with_a_new_class_count(data):
    model = data / "models/yolo-fastest/yolo-fastest-1.1"
    run = train(data / "bccd", f"{model}.cfg", f"{model}.weights", epochs=3, size=192, multi_scale=False, **CPU)
    assert load_model(run).spec.names == ("Platelets", "RBC", "WBC")
    assert run.scores["ap50"] > 0.3


@pytest.mark.slow
def test_the_command_leaves_a_whole_run_and_never_overwrites_one(cli, shapes, cfgs):
    command = "train", shapes, "--model", cfgs["yolo"], "--epochs", 2, "--set", "mixup=0.5", "--json", "-"
    first = cli(*command)
    assert "train: 48 images" in first.err
    folder = Path(json.loads(first.out)["folder"])
    assert [row["epoch"] for row in rows(folder)] == ["1", "2"]
    assert json.loads((folder / "dataset.json").read_text())["val"]["images"] == 12
    assert all(Image.open(folder / name).width > 400 for name in ("curves.png", "batch.jpg", "predictions.jpg"))
    before = (folder / "best.safetensors").read_bytes()
    refused = cli(*command, "--out", folder)
    assert (refused.code, "--resume" in refused.err) == (1, True)
    assert json.loads(cli(*command, "--seed", 1).out)["folder"] == f"{folder}-2"
    assert (folder / "best.safetensors").read_bytes() == before
    cli(*command, "--out", "elsewhere")
    assert newest_checkpoint().samefile("elsewhere/best.safetensors")


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_bits(shapes, cfgs, monkeypatch):
    settings = {"epochs": 3, "freeze": 0.2, "mosaic": 0.5, "mixup": 0.5} | CPU
    train(shapes, cfgs["yolo"], out="whole", **settings)
    step = Learner.step

    def interrupted(self, loss, number, progress):
        if number == 17:
            raise KeyboardInterrupt
        return step(self, loss, number, progress)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train(shapes, cfgs["yolo"], out="runs/cut", **settings)
    with pytest.raises(YolortError, match="has epochs = 3, not 9"):
        train(shapes, resume=True, epochs=9)
    with pytest.raises(YolortError, match="not those of the run"):
        train(shapes.parent / "images/val", resume=True)
    train(shapes, resume=True, workers=2, device="cpu")
    torch.testing.assert_close(weights("runs/cut/last.safetensors"), weights("whole/last.safetensors"), rtol=0, atol=0)
    assert [row | {"seconds": 0} for row in rows("runs/cut")] == [row | {"seconds": 0} for row in rows("whole")]


@pytest.mark.slow
def test_resumes_after_a_kill(shapes, cfgs):
    command = [sys.executable, "-c", "from yolort.cli import main; main()", "train", shapes, "--out", "run"]
    with subprocess.Popen([*command, "--model", cfgs["yolo"], "--epochs", "12"], stderr=subprocess.PIPE) as process:
        assert any(b"epoch 2" in line for line in process.stderr)
        process.kill()
    assert 0 < read_checkpoint("run/last.safetensors")[2]["position"]["progress"] < 1
    train(shapes, out="run", resume=True)
    assert [int(row["epoch"]) for row in rows("run")] == list(range(1, 13))


@pytest.mark.slow
@pytest.mark.parametrize("again", [{"resume": True}, {"resume": True, "out": "runs/cut"}, {"out": "runs/cut"}])
def test_a_run_killed_before_its_first_checkpoint_starts_again(shapes, cfgs, monkeypatch, again):
    options = {"model": cfgs["yolo"], "size": 64, "epochs": 2, "precision": "fp32"}

    def killed(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "_save_last", killed)
        with pytest.raises(KeyboardInterrupt):
            train(shapes, out="runs/cut", **options)
    run = train(shapes, device="cpu", **again, **({} if "resume" in again else options))
    assert (run.folder, len(rows(run.folder)), load_model(run).spec.size) == (Path("runs/cut"), 2, (64, 64))


def test_someone_elses_dataset_json_is_not_overwritten(shapes, cfgs):
    Path("dataset.json").write_text('{"images": []}')
    with pytest.raises(YolortError, match=r"already holds a dataset\.json"):
        train(shapes, cfgs["yolo"], out=".")


def test_a_run_that_learned_nothing_says_so(cli, shapes, cfgs):
    outcome = cli("train", shapes, "--model", cfgs["yolo"], "--epochs", 1, "--lr", 1e-9, "--threads", 1)
    assert "learned next to nothing in 12 steps" in outcome.err
    assert "Next" not in outcome.out


def test_a_cfgs_training_keys_are_honoured_or_reported(shapes, cfgs, caplog):
    keys = "[net]\nflip=0\nhue=0\nsaturation=0.8\nexposure=3\nmosaic=0\nangle=7\n"
    Path("hands.cfg").write_text(cfgs["yolo"].read_text().replace("[net]\n", keys))
    first = train(shapes, "hands.cfg", epochs=1, mosaic=0.3, **CPU)
    assert "not [net]'s exposure, mosaic, angle." in caplog.text
    for run, mosaic in (first, 0.3), (train(shapes, first, epochs=1, **CPU), 0):
        used = read_checkpoint(run.folder / "last.safetensors")[2]["settings"]
        assert [used[key] for key in ("flip", "hue", "saturation", "exposure", "mosaic")] == [0, 0, 1.25, 1.3, mosaic]


def test_a_full_disk_loses_no_checkpoint(shapes, cfgs, monkeypatch):
    """From the second epoch on, the system refuses to let any file grow to a checkpoint's size."""
    step, limits, saved = Learner.step, resource.getrlimit(resource.RLIMIT_FSIZE), {}

    def filling(self, loss, number, progress):
        if number == 12:
            saved.update({path: path.read_bytes() for path in Path("run").glob("*.safetensors")})
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        return step(self, loss, number, progress)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", filling)
        try:
            with pytest.raises(YolortError, match=r"safetensors: cannot write it.*Free some space"):
                train(shapes, cfgs["yolo"], out="run", epochs=3, **CPU)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(saved) == 2
    assert {path: path.read_bytes() for path in Path("run").glob("*.safetensors")} == saved
    train(shapes, out="run", resume=True)
    assert [row["epoch"] for row in rows("run")] == ["1", "2", "3"]


def test_minutes_hold_the_whole_schedule(shapes, cfgs, monkeypatch):
    """On a made-up clock, where a step takes two seconds and a validation five."""
    now = [0.0]

    def taking(seconds, function):
        def slowed(*arguments, **options):
            now[0] += seconds
            return function(*arguments, **options)

        return slowed

    monkeypatch.setattr(schedule.Clock, "__call__", lambda _: now[0])
    monkeypatch.setattr(Learner, "step", taking(2, Learner.step))
    monkeypatch.setattr(loop, "save_checkpoint", taking(0.5, loop.save_checkpoint))
    monkeypatch.setattr(detection, "average_precision", taking(5, detection.average_precision))
    run = train(shapes, cfgs["yolo"], minutes=4, lr=0.01, **CPU)
    assert 0.9 * 240 < now[0] <= 240
    assert float(rows(run.folder)[-1]["lr"]) < 0.03 * 0.01


@pytest.mark.slow
def test_freezing_keeps_the_backbone_and_its_statistics(shapes, cfgs):
    first = train(shapes, cfgs["yolo"], epochs=1, **CPU)
    for settings, unchanged in (({"freeze": 1}, {0, 1, 2, 3}), ({}, {0, 1}), ({"frozen_stride": 0}, set())):
        before, after = weights(first), weights(train(shapes, first, epochs=1, **settings, **CPU))
        changed = {int(name.split(".")[2]) for name in before if not torch.equal(before[name], after[name])}
        assert changed == set(range(7)) - unchanged


def test_faulty_data_is_reported_and_gives_no_nan(shapes, cfgs, tmp_path, caplog):
    root = shutil.copytree(shapes.parent, tmp_path / "faulty")
    (root / "labels/train/0000.txt").write_text("")
    (root / "labels/train/0001.txt").write_text("0 .5 .5 0 0\n7 .5 .5 .1 .1\n1 1 1 .5 .5\n2 .5 .5 1e-9 1e-9\n")
    (root / "images/train/0002.jpg").write_bytes(b"")
    for cut in (root / "images/train/0003.jpg", root / "images/val/0003.jpg"):
        cut.write_bytes(cut.read_bytes()[:3000])
    run = train(root, cfgs["region"], epochs=2, device="cpu", precision="bf16")
    report = json.loads((run.folder / "dataset.json").read_text())
    places = [[Path(note["where"]).name for note in report[split]["notes"]] for split in ("train", "val")]
    assert places == [["0001.txt:1", "0001.txt:2", "0001.txt:3", "0002.jpg", "0003.jpg"], ["0003.jpg"]]
    assert all(place in caplog.text for place in places[0])
    assert all(tensor.isfinite().all() for tensor in weights(run).values())


@pytest.mark.slow
def test_two_processes_on_gloo_keep_the_same_weights(shapes, cfgs):
    Path("both.py").write_text(
        "import sys, pathlib\n"
        "from yolort.training import loop, train\n"
        "run = loop.Loop.run\n"
        "def recorded(self, workers):\n"
        "    run(self, workers)\n"
        "    total = sum(p.double().sum().item() for p in self.learner.model.parameters())\n"
        "    pathlib.Path(f'{self.world.rank}.txt').write_text(f'{self.folder} {self.position.step} {total}')\n"
        "loop.Loop.run = recorded\n"
        "train.train(sys.argv[1], sys.argv[2], epochs=3, freeze=0.3, device='cpu')\n"
    )
    launch = "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    subprocess.run([sys.executable, *launch, "--local-addr=127.0.0.1", "both.py", shapes, cfgs["yolo"]], check=True)
    assert Path("0.txt").read_text() == Path("1.txt").read_text()
    (folder,) = Path("runs").iterdir()
    assert [int(row["step"]) for row in rows(folder)] == [6, 12, 18]
    assert float(rows(folder)[-1]["loss"]) < float(rows(folder)[0]["loss"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--epochs", 1, "--minutes", 1), "Choose one"),
        (("--epochs", 0), "epochs is 0"),
        (("--set", "mosiac=1"), "no setting 'mosiac'"),
        (("--set", "mixup=lots"), "mixup is 'lots'"),
        (("--set", "loss.focus=true"), "no setting 'focus'"),
        (("--device", "cuda:99"), "cuda:99"),
        (("--set", "multi_scale=off"), "multi_scale is 'off'"),
        (("--class-images", "more"), "needs a class tree"),
        (("--class-ratio", 2), "--class-images"),
        (("--threads", 0), "threads is 0"),
        (("--resume",), "no last.safetensors"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(cli, shapes, cfgs, options, message):
    outcome = cli("train", shapes, "--model", cfgs["yolo"], *options)
    assert (outcome.code, message in outcome.err, Path("runs").exists()) == (1, True, False)
