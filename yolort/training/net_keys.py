"""The training keys of a cfg's [net] section: each is honoured or reported."""

from collections.abc import Collection
from dataclasses import replace

from yolort.common.console import log
from yolort.data.augment import Augmentation
from yolort.models.darknet.cfg import Section

_OF_THE_INPUT = ("width", "height", "channels", "letter_box")
_SWITCHED_ON = 0.5  # the probability that flip=1, mosaic=1 and mixup=1 stand for


def _amount(net: Section, key: str) -> float | None:
    """The key's value as an amount of `Augmentation`, or None if it is not one."""
    if key in ("flip", "mosaic", "mixup"):
        return _SWITCHED_ON if net.flag(key) else 0.0
    if key == "hue":
        return abs(net.number(key, 0))
    if key in ("saturation", "exposure") and (factor := net.number(key, 1)) > 0:
        return max(factor, 1 / factor)
    return None


def limited_by_cfg(amounts: Augmentation, net: Section, set_by_user: Collection[str], name: str) -> Augmentation:
    """With each amount that the cfg lowers, as `flip=0` does for classes that tell left from right.

    Darknet's larger amounts and its schedule are for runs of days, and do worse in minutes.
    """
    lowered, unused = {}, []
    for key in (key for key in net.options if key not in _OF_THE_INPUT):
        amount = None if key in set_by_user else _amount(net, key)
        if amount is None or amount > getattr(amounts, key):
            unused.append(key)
        elif amount < getattr(amounts, key):
            lowered[key] = amount
    if lowered:
        log.info(f"{name}: training with [net]'s {', '.join(f'{key}={value:g}' for key, value in lowered.items())}.")
    if unused:
        log.warning(f"{name}: training uses its own settings, not [net]'s {', '.join(unused)}. See --set.")
    return replace(amounts, **lowered)
