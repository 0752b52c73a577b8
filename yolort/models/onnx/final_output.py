"""What a file does after its table of boxes: an NMS or a top-k, and any change to the boxes that it keeps.

The file's own nodes are run on a made-up table, whose boxes overlap by every amount and have several classes. yolort's
NMS replaces those nodes only with settings that give the same final boxes, scores and classes.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, numpy_helper

from yolort.common.errors import YolortError
from yolort.core.reference.nms import rotated_nms, upright_nms
from yolort.core.settings import Settings
from yolort.core.spec import Postprocessing
from yolort.models.onnx.decoded_output import DecodedOutput
from yolort.models.onnx.head_extraction import HeadExtraction
from yolort.models.onnx.nodes import attributes, inputs_of, is_nms, is_standard, stored_tensors, subgraphs
from yolort.models.onnx.probe import TailProbe
from yolort.models.onnx.reference_interpreter import CannotRun, ReferenceInterpreter, Values

_SITES = 4  # along each side of a made-up image; each has a pair of boxes
_CLASSES = 8  # in one made-up table
_FEWEST_TABLES, _MOST_TABLES = 3, 10
_MOST_COLUMNS = 512  # of a row of the final output, with its keypoints or mask coefficients
_COMPARISONS = "Greater", "GreaterOrEqual", "Less", "LessOrEqual"
_WITHOUT_SELECTION = "Export it without its NMS or top-k."


class _Trial(NamedTuple):
    """A made-up table, and what the file gives for it."""

    boxes: np.ndarray  # corners in input pixels
    scores: np.ndarray  # [boxes, classes]; no two are equal, except for zeros
    extras: np.ndarray  # [boxes, columns]: those of the table that yolort gives too
    is_rotated: bool  # the last of those is the boxes' angle
    columns: list[np.ndarray]  # of the final outputs


def reproduce_selection(
    table: TailProbe, found: HeadExtraction | DecodedOutput, size: tuple[int, int]
) -> Postprocessing | None:
    """The settings that give the file's final output, if any do. A `conf` of 0 means that the file has none."""
    interpreter = table.interpreter
    count = min(max(math.ceil(found.classes / _CLASSES), _FEWEST_TABLES), _MOST_TABLES)
    classes = np.resize(np.random.default_rng(0).permutation(found.classes), (count, _CLASSES))
    trials = [_trial(table, found, size, labels, seed) for seed, labels in enumerate(classes)]
    limits = _scalars(interpreter, interpreter.selecting)

    def agrees(selection: Postprocessing) -> bool:
        return all(_gives_output(trial, selection, size, limits) for trial in trials)

    if plugin := _plugin(interpreter):  # it runs only in TensorRT, so the trials hold its inputs
        return stated_nms(interpreter, plugin) if agrees(Postprocessing(0.0, nms=False)) else None
    return next(filter(agrees, _candidates(interpreter)), None)


def not_reproduced() -> YolortError:
    return YolortError(
        "its output is not the corners, score and class of its best boxes: after decoding them, it changes or chooses "
        f"them in a way that yolort's NMS cannot. {_WITHOUT_SELECTION}"
    )


def stated_nms(interpreter: ReferenceInterpreter, nms: NodeProto) -> Postprocessing:
    """The settings in an NMS node's own inputs, or in a TensorRT plugin's attributes."""
    a = attributes(nms)
    iou, conf = (interpreter.constants.get(name, 0) for name in [*nms.input, "", "", ""][3:5])
    conf = a.get("score_threshold", a.get("scoreThreshold", conf))
    iou = a.get("iou_threshold", a.get("iouThreshold", iou))
    conf, iou = (round(float(np.max(value, initial=0)), 6) for value in (conf, iou))
    return Postprocessing(conf, iou, agnostic=bool(a.get("class_agnostic")))


def _plugin(interpreter: ReferenceInterpreter) -> NodeProto | None:
    return next((node for node in interpreter.selecting if is_nms(node) and not is_standard(node)), None)


def _scalars(interpreter: ReferenceInterpreter, nodes: list[NodeProto]) -> set[float]:
    """The single numbers that these nodes read, also inside their branches."""
    arrays = [interpreter.constants.get(name) for node in nodes for name in inputs_of(node)]
    arrays += [
        numpy_helper.to_array(one) for node in nodes for graph in subgraphs(node) for one in stored_tensors(graph)
    ]
    return {round(float(array.item()), 6) for array in arrays if array is not None and array.size == 1}


def _candidates(interpreter: ReferenceInterpreter) -> Iterator[Postprocessing]:
    def shares(numbers: Iterable[float]) -> list[float]:
        return sorted((number for number in numbers if 0 < number < 1), reverse=True)

    stated = [stated_nms(interpreter, node) for node in interpreter.selecting if is_nms(node)]
    in_branches = _scalars(interpreter, [node for node in interpreter.selecting if any(subgraphs(node))])
    compared = _scalars(interpreter, [node for node in interpreter.nodes if node.op_type in _COMPARISONS])
    confs = [*shares({nms.conf for nms in stated} | compared | in_branches), 0.0]
    ious = [*{nms.iou for nms in stated}, *shares(in_branches)]
    for conf, iou, agnostic, multi_label in itertools.product(confs, ious, (False, True), (False, True)):
        yield Postprocessing(conf, iou, multi_label, agnostic=agnostic)
    for conf, multi_label in itertools.product(confs, (True, False)):
        yield Postprocessing(conf, multi_label=multi_label, nms=False)


def _made_up(random: np.random.Generator, classes: int, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Boxes from 0 to 1 and their scores. The pairs overlap by every amount, and only some share their class."""
    sites = np.tile(list(np.ndindex(_SITES, _SITES)), 2)
    first = sites + np.array([0.05, 0.1, 0.5, 0.8]) + random.uniform(0, 0.04, sites.shape)
    shifts = np.geomspace(0.002, 0.4, len(sites))
    boxes = np.vstack([first, first + np.outer(shifts, [1, 0, 1, 0])]) / _SITES
    count = len(boxes) + len(sites)  # half of the boxes have a second class
    chosen = random.choice(labels, count)
    chosen[len(sites) : len(boxes) : 2] = chosen[: len(sites) : 2]
    scores = np.zeros((len(boxes), classes), np.float32)
    scores[np.arange(count) % len(boxes), chosen] = random.permutation(np.linspace(0.0137, 0.9871, count))
    # The three best tell the kinds of NMS apart, even in a file that gives only a few boxes.
    scores[[0, 0, len(sites)], labels[[0, 1, 1]]] = 0.999, 0.996, 0.993
    return boxes, scores


def _trial(
    table: TailProbe, found: HeadExtraction | DecodedOutput, size: tuple[int, int], labels: np.ndarray, seed: int
) -> _Trial:
    random = np.random.default_rng(seed)
    logits, rows = table.sample
    boxes, scores = (array[: len(rows)] for array in _made_up(random, found.classes, labels))
    boxes = (boxes * (size * 2)).astype(np.float32)
    at = random.permutation(len(rows))[: len(boxes)]
    stored = scores
    if found.table_format is None or found.table_format.objectness:
        power = 0 if (rows[:, 4] == 1).all() else 1 if found.classes == 1 else 0.5
        objectness = scores.max(1, keepdims=True) ** power
        stored = np.hstack([objectness, scores / objectness])
    score_columns = found.score_columns if isinstance(found, DecodedOutput) else range(4, 4 + stored.shape[1])
    empty = rows.copy()
    empty[:, score_columns] = 0
    filled = empty.copy()
    filled[at[:, None], list(score_columns)] = stored
    if found.table_format:
        filled[at, :4] = found.table_format.from_boxes(boxes, size)
    elif isinstance(found, HeadExtraction):  # YOLOX's offsets and logarithms, relative to each box at rest
        rest = found.decode(table.random_logits(0, spread=0), size)[0][at]
        stride = rest[:, 2:] - rest[:, :2]
        filled[at, :2] = (boxes - rest).reshape(-1, 2, 2).mean(1) / stride
        filled[at, 2:4] = np.log((boxes[:, 2:] - boxes[:, :2]) / stride)
    interpreter = table.interpreter
    image = interpreter.batched(np.zeros((3, size[1], size[0]), np.float32))  # for other outputs, such as masks
    given = {**image, **logits, **table.tensors(np.stack([filled, *[empty] * (interpreter.batch - 1)]))}
    extra = found.heads[0].extra if isinstance(found, HeadExtraction) else None
    extras = rows[at, rows.shape[1] - (extra.channels if extra else 0) :]
    try:
        return _Trial(
            boxes, scores, extras, bool(extra and extra.kind == "angle"), list(_final_columns(interpreter, given))
        )
    except CannotRun as error:
        raise YolortError(f"{error}, so its final output cannot be compared. {_WITHOUT_SELECTION}") from error


def _final_columns(interpreter: ReferenceInterpreter, given: Values) -> Iterator[np.ndarray]:
    """Exporters order and group the columns in every way, so each output is taken apart in every way."""
    plugin = _plugin(interpreter)
    indexing = [node for node in interpreter.selecting if node.op_type not in ("Cast", "Identity", "Unsqueeze")]
    if plugin:
        boxes, scores = (value[0] for value in interpreter.run(plugin.input[:2], given).values())
        box, label = scores.reshape(len(boxes), -1).nonzero()
        outputs = [boxes[box], scores.reshape(len(boxes), -1)[box, label], label]
    elif len(indexing) == 1 and is_nms(indexing[0]):  # the caller is left to look up the boxes that the NMS chose
        boxes, scores, kept = interpreter.run([*indexing[0].input[:2], indexing[0].output[0]], given).values()
        image, label, box = kept.T
        outputs = [boxes[image, box], scores[image, label, box], label]
    else:
        outputs = list(interpreter.run(interpreter.outputs, given).values())
    for output in outputs:
        yield output.ravel()
        for axis in range(output.ndim):
            if output.size and 1 < output.shape[axis] <= _MOST_COLUMNS:
                yield from np.moveaxis(output, axis, 0).reshape(output.shape[axis], -1)


def _gives_output(trial: _Trial, selection: Postprocessing, size: tuple[int, int], limits: set[float]) -> bool:
    """`limits` holds any limit that the file has on the number of its boxes."""
    scores = trial.scores * (trial.scores > selection.conf)
    if not selection.multi_label:
        scores = scores * (scores == scores.max(1, keepdims=True))
    settings = Settings(iou=selection.iou if selection.nms else 1.0, agnostic=selection.agnostic)
    if trial.is_rotated:
        low, high = np.split(trial.boxes, 2, axis=1)
        kept, labels = rotated_nms(np.hstack([(low + high) / 2, high - low, trial.extras]), scores, settings)
    else:
        kept, labels = upright_nms(trial.boxes, scores, settings)
    boxes = trial.boxes[kept]
    scores = scores[kept, labels]
    for column in trial.columns:
        count = np.count_nonzero(column > 0)
        if count != len(scores) and not (0 < count < len(scores) and count in limits):
            continue
        rows = np.argsort(-column.astype(np.float32))[:count]
        if np.allclose(column[rows], scores[:count], atol=1e-4):
            others = np.array([other[rows] for other in trial.columns if len(other) == len(column)], np.float64)
            has_labels = trial.scores.shape[1] == 1 or (others == labels[:count]).all(1).any()
            has_extras = (abs(others[:, :, None] - trial.extras[kept[:count]]) < 1e-3).all(1).any(0).all()
            if has_labels and has_extras and _hold_boxes(others, boxes[:count], size):
                return True
    return False


def _hold_boxes(columns: np.ndarray, boxes: np.ndarray, size: tuple[int, int]) -> bool:
    """As corners, centre and size, or corner and size; in pixels or from 0 to 1. Whole pixels may have been rounded."""
    sides = boxes[:, 2:] - boxes[:, :2]
    forms = boxes, np.hstack([boxes[:, :2] + sides / 2, sides]), np.hstack([boxes[:, :2], sides])
    for form, scales in itertools.product(forms, [(1, 1, 1, 1), size * 2]):
        scaled = columns * np.reshape(scales, (4, 1, 1))
        allowed = np.where((scaled % 1 == 0).all(2), 1.0, 1e-3 * max(size))
        if (abs(scaled - form.T[:, None]).max(2, initial=0) <= allowed).any(1).all():
            return True
    return False


def own_postprocessing(selection: Postprocessing | None, usual: Postprocessing, is_end_to_end: bool) -> Postprocessing:
    """The family's, with whatever the file's own selection of boxes settles."""
    own = replace(usual, conf=selection.conf or usual.conf) if selection else usual
    if selection and selection.nms:
        return replace(selection, conf=own.conf)
    if is_end_to_end:
        return replace(own, multi_label=selection.multi_label if selection else True, nms=False)
    return own
