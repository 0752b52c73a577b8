"""An engine's results against the reference ops on the engine's own heads, so that no precision is in the way."""

from dataclasses import replace

import numpy as np

from yolort.core import reference
from yolort.core.interfaces import Trace
from yolort.core.reference.extras import decode_extras
from yolort.core.reference.nms import box_iou, clip, rotated_nms, to_source, upright_nms
from yolort.core.rotated import upright_around
from yolort.core.settings import Settings
from yolort.core.spec import Spec

_ROUNDING = 1e-4  # between two fp32 computations of one score
_MASKS_CHECKED = 8  # of each image


class Difference(Exception):
    """A stage's name, and how it differs."""


@np.errstate(all="ignore")
def corner_error(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).max(-1) / ((b[..., 2:] - b[..., :2]).max(-1) + 1)


def check_every_box(trace: Trace, spec: Spec) -> None:
    """Decode of boxes that no image detects, so that a fault in one anchor shows whichever anchor it is."""
    if trace.decoded is None:
        return
    wanted, _ = reference.decode(trace.heads, spec, Settings(1.0))
    wrong = np.flatnonzero(corner_error(trace.decoded, wanted) > 10 * _ROUNDING)
    if len(wrong):
        found, right = (boxes[wrong[0]].round(1).tolist() for boxes in (trace.decoded, wanted))
        raise Difference("decode", f"it puts box {wrong[0]} at {found}, and its heads put it at {right}")


def check_postprocessing(trace: Trace, geometry: np.ndarray, spec: Spec, settings: Settings) -> None:
    assert isinstance(settings.conf, float)
    boxes, scores = reference.decode(trace.heads, spec, replace(settings, conf=settings.conf * (1 - _ROUNDING)))
    xyxy, confidence, class_id = trace.found.xyxy, trace.found.confidence, trace.found.class_id
    unclipped = to_source(boxes, geometry)
    in_source = clip(unclipped, geometry)
    if spec.is_rotated:
        xywhr = reference.gather(trace.heads, spec, np.arange(len(boxes)), geometry)
        in_source = unclipped = upright_around(xywhr)
    ordered = scores.copy()
    kept = []  # the box that each detection is, or -1
    for box, score, label in zip(xyxy, confidence, class_id.tolist(), strict=True):
        passing = np.flatnonzero(scores[:, label % spec.classes])
        error = corner_error(in_source[passing], box) + abs(scores[passing, label % spec.classes] / score - 1)
        if not 0 <= label < spec.classes or not error.min(initial=1) < 10 * _ROUNDING:
            how = f"it reports class {label} with {score:.4g} at {box.tolist()}, which its heads do not hold"
            raise Difference("decode", how)
        # Tied boxes can be clipped to the same corners, and then a detection does not show which of them it is. Those
        # boxes are left out of the comparison, with the boxes that one of them could have suppressed.
        alike = passing[error < 10 * _ROUNDING]
        kept.append(alike[0] if len(alike) == 1 else -1)
        if len(alike) > 1:
            near = (box_iou(unclipped[passing, None], unclipped[alike]) > settings.iou).any(1)
            ordered[np.union1d(alike, passing[near]), label] = 0
    is_known = np.array(kept, int) >= 0
    xyxy, class_id = xyxy[is_known], class_id[is_known]
    # Where two scores differ only by rounding, the reference takes them in the engine's order.
    ordered[np.array(kept, int)[is_known], class_id] = confidence[is_known] * (1 + _ROUNDING)
    ordered[ordered <= settings.conf * (1 + _ROUNDING)] = 0
    most = settings.max_det - np.count_nonzero(~is_known)
    if spec.is_rotated:
        survivors, labels = rotated_nms(decode_extras(trace.heads, spec), ordered, settings)
    else:
        survivors, labels = upright_nms(unclipped, ordered, settings, spec.diou_beta)
    wanted = in_source[survivors[:most]]
    wanted_class = labels[:most]
    same = (corner_error(wanted[:, None], xyxy[None]) < 10 * _ROUNDING) & (wanted_class[:, None] == class_id[None])
    matched = min(int(same.any(1).sum()), int(same.any(0).sum()))
    if max(len(wanted), len(xyxy)) - matched > len(wanted) // 50:  # an overlap may be at the threshold, to rounding
        raise Difference("nms", f"it keeps {len(xyxy)} boxes and the reference {len(wanted)}, {matched} in common")
    if not kept:
        raise Difference("network", f"it finds no box above {settings.conf:.3g}")
    if spec.extra:
        _check_extras(trace, geometry, spec, np.array(kept))


def _check_extras(trace: Trace, geometry: np.ndarray, spec: Spec, kept: np.ndarray) -> None:
    """`kept` has the box that each detection is, or -1."""
    found = trace.found[kept >= 0]
    wanted = reference.gather(trace.heads, spec, kept[kept >= 0], geometry)
    if spec.has_masks and found.cropped_masks is not None:
        for index in np.unique(np.linspace(0, len(found), _MASKS_CHECKED, endpoint=False).astype(int))[: len(found)]:
            logits = reference.mask_logits(trace.heads[-1], wanted[index], found.xyxy[index], geometry, spec.size)
            mask = found.cropped_masks[index]
            is_clear = abs(logits) > 10 * _ROUNDING * abs(logits).max(initial=1)
            if mask.shape != logits.shape or (mask != (logits > 0))[is_clear].any():
                raise Difference("masks", f"the mask in the box {found.xyxy[index].tolist()} is not that of its heads")
        return
    given = found.xywhr if spec.is_rotated else found.keypoints
    if given is None or given.shape != wanted.shape or not np.allclose(given, wanted, _ROUNDING, 20 * _ROUNDING):
        assert spec.extra
        raise Difference("gather", f"its {spec.extra.title} are not those of its heads")
