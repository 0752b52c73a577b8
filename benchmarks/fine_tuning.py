"""Fine-tuning an ONNX file: AP in a time budget, and images a second against ultralytics' trainer.

python -m benchmarks.fine_tuning accuracy DATA MODEL.onnx... [--minutes 2]
python -m benchmarks.fine_tuning speed MODEL.onnx ARCHITECTURE.yaml
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np

import yolort
from benchmarks.ultralytics_peer import import_ultralytics
from yolort.demo.scenes import write_dataset

_SIZE, _BATCH, _IMAGES, _EPOCHS = 320, 8, 96, 3


def accuracy(data: Path, model: Path, minutes: float) -> str:
    """On the test split, through a plan."""
    run = yolort.train(data, model, minutes=minutes)
    yolort.build("tuned.plan", run)
    scores = yolort.evaluate("tuned.plan", data, "test")
    steps = np.genfromtxt(run.folder / "metrics.csv", delimiter=",", names=True, ndmin=1)["step"][-1]
    return f"{model.name}: AP {scores['ap']:.3f}, AP50 {scores['ap50']:.3f}, after {steps:.0f} steps"


def speed(model: Path, architecture: str) -> str:
    """Each trainer at its defaults, with its augmentation, in its last epoch. Ours includes validating 4 images."""
    data = write_dataset(Path("shapes").resolve(), {"train": _IMAGES, "val": 4})
    run = yolort.train(data, model, size=_SIZE, batch=_BATCH, epochs=_EPOCHS, calm=0)
    ours = np.diff(np.genfromtxt(run.folder / "metrics.csv", delimiter=",", names=True)["seconds"])[-1]
    peer = import_ultralytics(Path.cwd()).YOLO(architecture)
    times: list[float] = []
    for event in "on_train_epoch_start", "on_train_epoch_end":
        peer.add_callback(event, lambda _: times.append(time.perf_counter()))
    peer.train(data=data, imgsz=_SIZE, batch=_BATCH, epochs=_EPOCHS, device="cpu", plots=False, project=Path.cwd())
    theirs = times[-1] - times[-2]
    return f"{model.name}: {_IMAGES / ours:.1f} images a second, against {_IMAGES / theirs:.1f}: {theirs / ours:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=("accuracy", "speed"))
    parser.add_argument("first", type=lambda text: Path(text).resolve())
    parser.add_argument("rest", nargs="+")
    parser.add_argument("--minutes", type=float, default=2)
    arguments = parser.parse_args()
    models = [Path(name).resolve() for name in arguments.rest]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if arguments.experiment == "speed":
            print(speed(arguments.first, arguments.rest[0]))
            return
        for model in models:
            print(accuracy(arguments.first, model, arguments.minutes), flush=True)


if __name__ == "__main__":
    main()
