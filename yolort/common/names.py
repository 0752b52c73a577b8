"""Telling when two class names mean the same."""

import re
import unicodedata

# Darknet's COCO list uses VOC's words. "pottedplant" and "diningtable" differ only by a space.
_SPELLINGS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def plain_name(name: str) -> str:
    """Equal for names that differ only in case, spacing or Darknet's spelling."""
    word = re.sub(r"[\s_/-]", "", unicodedata.normalize("NFC", name).casefold())
    return _SPELLINGS.get(word, word)
