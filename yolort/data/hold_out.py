"""Setting validation images aside, for a dataset that has none of its own."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from yolort.common.errors import YolortError
from yolort.data.duplicates import darkmark_photos
from yolort.data.split import Note, Split

HELD_OUT = "held-out"
HELD_OUT_SHARE = 0.15
_UNTRACED = "DarkMark's log does not name its photo, which may be held out. Let DarkMark write it again"


class TooFewImagesError(YolortError):
    """A split cannot be divided into training and validation images."""


def hold_out(split: Split, seed: int, source: Path) -> tuple[Split, Split]:
    """Training and validation images. The choice goes by file name, so it survives moving the folder.

    Roboflow's and DarkMark's copies of a photo stay together.
    """
    photos = darkmark_photos([sample.image for sample in split.samples])
    keyed, notes = [], list(split.notes)
    for sample in split.samples:
        if photo := photos.get(sample.image, sample.image.name.split(".rf.")[0]):
            keyed.append((hashlib.sha256(os.fsencode(f"{seed} {photo}")).digest(), sample))
        else:
            notes.append(Note.of(sample.image, f"image dropped: {_UNTRACED}", dropped=True))
    labelled = sorted({key for key, sample in keyed if len(sample.xyxy)})
    if len(labelled) < 2:
        cause = "DarkMark's copies without its logs" if not keyed else "one labelled photo"
        raise TooFewImagesError(f"{source}: has only {cause}, so none can be held out. Add labelled photos.")
    last = labelled[max(1, round(HELD_OUT_SHARE * len(labelled))) - 1]
    kept = [sample for key, sample in keyed if key > last]
    held = [sample for key, sample in keyed if key <= last]
    return replace(split, samples=kept, notes=notes), replace(split, name=HELD_OUT, samples=held, notes=[])
