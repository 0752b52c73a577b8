"""Whether an engine's heads differ from the model's by more than rounding explains.

Each channel of each anchor is judged apart, on two counts: the size of its error, and its mean. Rounding scatters a
value both ways, so its mean is far smaller than its size. A fault shifts every box alike.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from yolort.verification.expectation import FeatureSample

# Each precision's rounding, as a share of bf16's. fp32's is 2^-16, but there the order of the sums counts for more.
ROUNDING = {"bf16": 1.0, "int16": 0.5, "fp16": 2.0**-3, "fp32": 2.0**-8}
# Honest engines reach about 2 times the expected error in their worst channel, and 1.4 times over a whole part.
MOST_IN_A_CHANNEL, MOST_IN_A_PART = 4.0, 2.5
MOST_BIAS = 6.0  # times the mean that rounding gives a typical channel of the part
# Whatever rounding does, a precision that shifts a part by more than this is too coarse for the model.
LARGEST_SHIFT = {"centre": 0.02, "size": 0.025, "objectness": 0.2, "class": 0.2}  # cells, log, logit, logit
LARGEST_SHIFT |= {"mask": 0.05, "prototypes": 0.05, "keypoints": 0.05, "angle": 0.02}  # as the network gives them
_CHANNEL_NAMES = {"centre": ["centre x", "centre y"], "size": ["log width", "log height"], "objectness": ["objectness"]}
_SWAP_SUSPECTS = 16


class Agreement(NamedTuple):
    """Of one part. Errors are root mean squares, in the units of `features`."""

    error: float
    rounding: float  # the error that rounding alone gives
    bias: float
    fault: str | None


def _rms(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    return np.sqrt(np.square(values, dtype=np.float64).mean(axis))


@np.errstate(all="ignore")
def compare(
    samples: Sequence[FeatureSample],
    found: Sequence[np.ndarray],
    best: Sequence[int],
    precision: str,
    parts: Mapping[str, range],
) -> dict[str, Agreement]:
    """The agreement of each of `parts`, over all images together.

    Args:
        found: for each image, the engine's features at its sample's boxes and columns.
        best: for each image, how many of its sample's boxes are the model's best.
    """
    values, engine = np.concatenate([sample.values for sample in samples]), np.concatenate(found)
    noise = ROUNDING[precision] * np.concatenate([sample.noise for sample in samples], axis=1)
    is_best = np.concatenate([np.arange(len(one.boxes)) < count for one, count in zip(samples, best, strict=True)])
    anchors = np.concatenate([sample.anchors for sample in samples])
    by_anchor = {int(anchor): np.flatnonzero((anchors == anchor) & ~is_best) for anchor in np.unique(anchors[~is_best])}
    agreements = {}
    for part, columns in parts.items():
        at = np.isin(samples[0].columns, columns)
        channels = samples[0].columns[at] - columns.start
        agreements[part] = _compare_part(
            part, values[:, at], engine[:, at], noise[:, :, at], is_best, by_anchor, channels
        )
    return agreements


def _compare_part(
    part: str,
    values: np.ndarray,
    engine: np.ndarray,
    noise: np.ndarray,
    is_best: np.ndarray,
    by_anchor: dict[int, np.ndarray],
    channels: np.ndarray,
) -> Agreement:
    error, anchors, groups = engine - values, list(by_anchor), list(by_anchor.values())
    floor = 2e-6 * (1 + _rms(values))  # of fp32's own, for an output that no rounding reaches
    typical = max(float(_rms(noise)), floor)
    # Each is [anchors, channels].
    size = np.array([_rms(error[rows], 0) for rows in groups])
    expected = np.array([_rms(noise[:, rows], (0, 1)) for rows in groups]).clip(min=typical)
    bias = np.array([error[rows].mean(0, np.float64) for rows in groups])
    usual_bias = max(float(_rms(np.array([noise[:, rows].mean(1) for rows in groups]))), typical / 4)
    # A class that is seldom seen may drift further, and does no harm. Boxes and objectness count in every detection.
    most_bias = np.maximum(MOST_BIAS * usual_bias, 2 * expected)
    most_bias = most_bias.clip(max=LARGEST_SHIFT[part]) if part in _CHANNEL_NAMES else most_bias

    def worst(ratios: np.ndarray) -> tuple[tuple[int, ...], str]:
        at = tuple(map(int, np.unravel_index(ratios.argmax(), ratios.shape)))
        if part == "prototypes":
            return at, f"prototype {channels[at[1]]}"
        numbered = f"{part if part == 'class' else f'{part} value'} {channels[at[1]]}"
        return at, f"anchor {anchors[at[0]]}'s {_CHANNEL_NAMES[part][at[1]] if part in _CHANNEL_NAMES else numbered}"

    fault = None
    if not np.isfinite(error).all():
        fault = f"its {part} outputs hold NaN or infinity"
    elif part == "class" and (swap := _swapped(values, engine, groups, size / expected)):
        fault = f"anchor {anchors[swap[0]]}'s class {channels[swap[1]]} holds class {channels[swap[2]]}'s values"
    elif (abs(bias) > most_bias).any():
        at, name = worst(abs(bias) / most_bias)
        fault = f"{name} is off by {bias[at]:+.2g} on average, and rounding explains {most_bias[at]:.2g} at most"
    elif abs(bias.mean()) > min(MOST_BIAS * usual_bias, LARGEST_SHIFT[part]):
        fault = f"its {part} outputs are off by {bias.mean():+.2g} on average, which rounding does not explain"
    elif (size > MOST_IN_A_CHANNEL * expected).any():
        at, name = worst(size / expected)
        fault = f"{name} is off by {size[at]:.2g}, and rounding alone gives {expected[at]:.2g}"
    elif _rms(error) > MOST_IN_A_PART * typical:
        fault = f"its {part} outputs are off by {_rms(error):.2g}, and rounding alone gives {typical:.2g}"
    elif is_best.any() and _rms(error[is_best]) > MOST_IN_A_CHANNEL * max(float(_rms(noise[:, is_best])), typical):
        fault = f"the {part} outputs of the best boxes are off by {_rms(error[is_best]):.2g}, beyond rounding"
    return Agreement(float(_rms(error)), typical, float(bias.mean()), fault)


def _swapped(
    values: np.ndarray, engine: np.ndarray, groups: list[np.ndarray], excess: np.ndarray
) -> tuple[int, int, int] | None:
    """An anchor, its channel, and the model's other channel that it resembles more. Two classes can be very alike."""
    for at in np.argsort(-excess, axis=None)[:_SWAP_SUSPECTS]:
        anchor, channel = divmod(int(at), excess.shape[1])
        if excess[anchor, channel] > 1.5 and len(rows := groups[anchor]) >= 32:
            distances = _rms(values[rows] - engine[rows, channel, None], 0)
            if distances.min() < 0.6 * distances[channel]:
                return anchor, channel, int(distances.argmin())
    return None
