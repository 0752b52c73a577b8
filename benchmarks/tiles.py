"""Small objects in 4K frames: tiles, a plan built at the frame's size, and supervision's slicer."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import workloads
from benchmarks.compare import Bench, Case, compare
from benchmarks.frames import built
from benchmarks.peers import NotAvailableError
from yolort import Detections, Detector, Model
from yolort.backends.table import choose_backend
from yolort.common.console import log
from yolort.core.plan import Plan, PlanInfo
from yolort.data.dataset import open_dataset
from yolort.data.split import Sample
from yolort.evaluation.evaluate import CONF
from yolort.images import read_rgb
from yolort.metrics.average_precision import average_precision
from yolort.metrics.classes import match_classes
from yolort.models.importing import import_model

MODEL = "yolo-fastest-xl-320"
SIZE = 3840, 2176  # 4K with a height that the network's stride divides
CELL = 640, 544  # one photo's place
SMALLER_CELLS = (426, 362), (295, 241), (174, 145)  # scales of object that no rule of the tiles was chosen on
MOSAICS = 8
_MAX_DET = 20_000  # a mosaic holds up to 206 photos
_SLICES = 320, 400, 640  # from the side of the input to that of the default slice

Find = Callable[[np.ndarray, float], Detections]  # from a BGR frame and a threshold


def mosaics(
    data: Path | None, names: tuple[str, ...], count: int, cell: tuple[int, int] = CELL
) -> list[tuple[Sample, np.ndarray]]:
    """Grids of coco-val's photos, each shrunk if it is larger than its cell, as ground truth and BGR pixels."""
    photos = iter(match_classes(names, open_dataset(workloads.in_data(data, "coco-val")).read("val")).samples)
    corners = [
        (x, y) for y in range(0, SIZE[1] - cell[1] + 1, cell[1]) for x in range(0, SIZE[0] - cell[0] + 1, cell[0])
    ]
    made = []
    for _ in range(count):
        canvas, parts = Image.new("RGB", SIZE, "grey"), []
        for corner, photo in zip(corners, photos, strict=False):
            image = Image.fromarray(read_rgb(photo.image))
            image.thumbnail(cell)
            canvas.paste(image, corner)
            scale = image.width / photo.size[0]
            parts.append(replace(photo, xyxy=photo.xyxy * scale + np.tile(corner, 2), area=photo.area * scale**2))
        if not parts:
            break
        columns = "xyxy", "class_id", "difficult", "crowd", "area"
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
        truth = Sample(Path("mosaic"), SIZE, **joined)  # type: ignore[arg-type]
        made.append((truth, np.ascontiguousarray(np.asarray(canvas)[..., ::-1])))
    return made


def called(detector: Detector, tile: bool = False) -> Find:
    return lambda bgr, conf: detector(bgr, conf=conf, tile=tile)


def sliced(detector: Detector, side: int) -> Find:
    """supervision's slicer on the same detector, with slices that overlap by a fifth."""
    try:
        import supervision
    except ImportError as error:
        raise NotAvailableError("supervision is not installed") from error

    def find(bgr: np.ndarray, conf: float) -> Detections:
        slicer = supervision.InferenceSlicer(
            lambda part: called(detector)(part, conf).to_supervision(), slice_wh=side, overlap_wh=side // 5
        )
        found = slicer(bgr)
        return Detections(found.xyxy, np.asarray(found.confidence), np.asarray(found.class_id))

    return find


def _at_full_size(bench: Bench, model: Model, info: PlanInfo) -> Plan:
    """The plan that `info` describes, for a mosaic's size. It is not verified again, which takes minutes at 4K."""
    source, choice = import_model(model, None, None, SIZE, None), choose_backend("auto", bench.device)
    info = replace(info, spec=source.spec, head_shapes=source.head_shapes)
    return choice.backend.compile(bench.scratch / "full-size.plan", source.graph, info, choice.gpu)


def _ap50(find: Find, truths: Sequence[Sample], frames: Sequence[np.ndarray]) -> str:
    scores = average_precision(truths, [find(frame, CONF) for frame in frames])
    return f"{100 * scores['ap50']:.1f}"


def _case(bench: Bench, stack: contextlib.ExitStack) -> Case:
    model = workloads.model(MODEL, bench.data)
    small = stack.enter_context(Detector(built(bench, model, max_det=_MAX_DET), max_det=_MAX_DET))
    large = stack.enter_context(Detector(_at_full_size(bench, model, small.info), max_det=_MAX_DET))
    truths, frames = zip(*mosaics(bench.data, small.names, MOSAICS), strict=True)
    contenders: dict[str, Callable[[], Find]] = {
        "yolort, tiles": lambda: called(small, tile=True),
        "yolort, no tiles": lambda: called(small),
        "yolort, a plan at the full size": lambda: called(large),
        **{f"supervision's slicer, {side} px": functools.partial(sliced, small, side) for side in _SLICES},
    }
    facts = {}

    def scored(name: str) -> Callable[[], Detections]:
        find = contenders[name]()
        facts[f"AP50 of {name}"] = _ap50(find, truths, frames)
        log.info(f"{name}: AP50 {facts[f'AP50 of {name}']}")
        return lambda: find(frames[0], workloads.CONF)

    # The contenders are meant to find different boxes, so AP50 stands in for a check of their agreement.
    makers = {name: functools.partial(scored, name) for name in contenders}
    case = compare(f"{MODEL}, {MOSAICS} mosaics of {SIZE[0]}x{SIZE[1]}", makers, lambda found: None, bench.seconds)
    for cell in SMALLER_CELLS:
        truths, frames = zip(*mosaics(bench.data, small.names, MOSAICS, cell), strict=True)
        for name in "yolort, tiles", "yolort, a plan at the full size":
            facts[f"AP50 of {name}, with photos of {cell[0]}x{cell[1]}"] = _ap50(contenders[name](), truths, frames)
    case.facts |= facts
    return case


def run(bench: Bench) -> Iterator[Case]:
    if MODEL in bench.models:
        try:
            with contextlib.ExitStack() as stack:
                yield _case(bench, stack)
        except NotAvailableError as error:
            yield Case.not_run(MODEL, error)
