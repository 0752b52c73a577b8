"""An archive of videos across a Ray cluster, into Parquet with a row for each detection.

    python examples/ray_archive.py engine.plan videos/ boxes/

With RAY_ADDRESS set it uses that cluster, whose nodes must see the three paths. Otherwise it starts Ray here.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
if "RAY_ADDRESS" not in os.environ:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system: listen on loopback only

import ray

from yolort import Detector, YolortError
from yolort.core.plan import read_plan


class Detect:
    """One for each worker, so that the plan is loaded once."""

    def __init__(self, plan: Path) -> None:
        self.detector = Detector(plan)

    def __call__(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        return list(self.rows(row["item"]))

    def rows(self, video: str) -> Iterator[dict[str, Any]]:
        try:
            for result in self.detector.stream(video):
                for box in result.detections.to_json():
                    yield {"video": video, "frame": result.index, "time": result.time, **box}
        except YolortError as error:  # one damaged video does not stop the rest
            print(error, file=sys.stderr)


def main(plan: str, videos: str, output: str) -> None:
    paths = [str(path) for path in sorted(Path(videos).resolve().rglob("*.mp4"))]
    if not paths:
        sys.exit(f"{videos}: holds no .mp4 files. Check the folder.")
    gpus = int(read_plan(plan).info.backend != "cpu")
    arguments = (Path(plan).resolve(),)
    with tempfile.TemporaryDirectory() as home:
        if "RAY_ADDRESS" in os.environ:
            ray.init()
        else:
            # Without this file, Ray asks the clouds' metadata addresses where it is, even with its statistics off.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            os.environ["HOME"] = home
            ray.init("local", include_dashboard=False)
        pool = ray.data.ActorPoolStrategy(min_size=1, max_size=len(paths))
        boxes = ray.data.from_items(paths).flat_map(Detect, fn_constructor_args=arguments, compute=pool, num_gpus=gpus)
        boxes.write_parquet(str(Path(output).resolve()))
        ray.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
