"""An archive of videos across a Ray cluster, into one Parquet file with a row for each detection.

    python examples/ray_archive.py engine.plan videos/ boxes/ [GPUS]

GPUS is each worker's share of a GPU, such as 1 or 0.5, for a GPU plan. With RAY_ADDRESS set it uses that cluster,
whose nodes must see the plan and the videos. Otherwise it starts Ray here. A rerun replaces boxes/detections.parquet
with the same rows. A video that fails adds no rows and does not stop the rest, but makes the exit status 1.
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
if "RAY_ADDRESS" not in os.environ:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system: listen on loopback only

import pyarrow as pa
import pyarrow.parquet as pq
import ray

from yolort import Detector, YolortError

COLUMNS = pa.schema(
    {"video": pa.string(), "frame": pa.int64(), "time": pa.float64(), "xyxy": pa.list_(pa.float64())}
    | {"confidence": pa.float64(), "class_id": pa.int64(), "class_name": pa.string()}
)


@ray.remote(num_cpus=1)
class Worker:
    """Loads the plan once, for all the videos that it is given."""

    def __init__(self, plan: Path) -> None:
        self.detector = Detector(plan, threads=1)

    def detect(self, video: str) -> pa.Table | YolortError:
        try:
            rows = [
                {"video": video, "frame": result.index, "time": result.time, **box}
                for result in self.detector.stream(video)
                for box in result.detections.to_json()
            ]
        except YolortError as error:
            return error
        return pa.Table.from_pylist(rows, COLUMNS)


def detect_all(plan: Path, videos: list[str], output: Path, gpus: float) -> list[YolortError]:
    resources = ray.cluster_resources()
    room = min(resources.get("CPU", 1), resources.get("GPU", 0) // gpus if gpus else len(videos), len(videos))
    if room < 1:
        sys.exit(f"The cluster has no room for a worker with {gpus} GPUs. Ask for fewer.")
    pool = ray.util.ActorPool([Worker.options(num_gpus=gpus).remote(plan) for _ in range(int(room))])
    output.mkdir(parents=True, exist_ok=True)
    errors, unfinished = [], output / ".detections.parquet"
    with pq.ParquetWriter(unfinished, COLUMNS) as writer:
        for outcome in pool.map(lambda worker, video: worker.detect.remote(video), videos):  # in the videos' order
            if isinstance(outcome, YolortError):
                errors.append(outcome)
            else:
                writer.write_table(outcome)
    unfinished.replace(output / "detections.parquet")
    return errors


def main(plan: str, folder: str, output: str, gpus: str = "0") -> None:
    videos = Detector.list_sources(folder)
    with tempfile.TemporaryDirectory() as home:
        if "RAY_ADDRESS" in os.environ:
            ray.init()
        else:
            # Without this file, Ray asks the clouds' metadata addresses where it is, even with its statistics off.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            os.environ["HOME"] = home
            ray.init("local", include_dashboard=False)
        errors = detect_all(Path(plan).resolve(), videos, Path(output), float(gpus))
        ray.shutdown()
    if errors:
        sys.exit("\n".join([f"{len(errors)} of {len(videos)} failed:", *map(str, errors)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
