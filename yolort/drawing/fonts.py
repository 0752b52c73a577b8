"""Finding a font that has the letters of a class name."""

import functools
import importlib.util
import os
import unicodedata
from pathlib import Path
from typing import Any

from PIL import ImageFont, features

from yolort.common.files import files_under

_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc")
_NO_SUCH_LETTER = "\U0010ffff"  # every font draws its box for a missing letter in this one's place
_TRIAL_HEIGHT = 16


@functools.lru_cache(maxsize=1024)
def font_for(text: str, height: int) -> Any | None:
    """Pillow's own font if it can write `text`, or else an installed one that can, or else None."""
    if _has_letters(default_font(height), text):
        return default_font(height)
    is_right_to_left = any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)
    if is_right_to_left and not features.check("raqm"):  # Pillow would write it backwards, with its letters apart
        return None
    path = _installed_font_for(frozenset(text))
    return _font(path, height) if path else None


@functools.lru_cache(maxsize=64)
def default_font(height: int) -> Any:
    return ImageFont.load_default(height)


@functools.lru_cache(maxsize=64)
def _font(path: Path, height: int) -> Any:
    return ImageFont.truetype(path, height)


@functools.lru_cache(maxsize=4096)
def _installed_font_for(letters: frozenset[str]) -> Path | None:
    for path in installed_fonts():
        try:
            if _has_letters(ImageFont.truetype(path, _TRIAL_HEIGHT, layout_engine=ImageFont.Layout.BASIC), letters):
                return path
        except OSError:  # damaged, or made of bitmaps of one size
            continue
    return None


def _has_letters(font: Any, letters: str | frozenset[str]) -> bool:
    missing = bytes(font.getmask(_NO_SUCH_LETTER))
    drawn = (letter for letter in letters if letter != " " and unicodedata.category(letter) != "Cf")
    return all(bytes(font.getmask(letter)) != missing for letter in drawn)


@functools.cache
def installed_fonts() -> list[Path]:
    """The user's and the system's fonts, plain sans-serif ones first, and then matplotlib's if that is installed."""
    home = os.path.expanduser("~")  # noqa: PTH111 - Path.home() raises for a container's user who has no home
    data = [os.environ.get("XDG_DATA_HOME") or f"{home}/.local/share"]
    data += (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
    folders = [Path(home, ".fonts"), *(Path(folder, "fonts") for folder in data)]
    fonts = [path for folder in folders for path in files_under(folder) if path.suffix.lower() in _SUFFIXES]
    fonts = sorted((path for path in fonts if "lastresort" not in path.name.lower()), key=_unusualness)
    if (matplotlib := importlib.util.find_spec("matplotlib")) and matplotlib.origin:
        fonts.append(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")
    return fonts


def _unusualness(font: Path) -> tuple[bool, bool, int]:
    name = font.stem.lower()
    styles = ("bold", "italic", "oblique", "light", "thin", "black", "condensed", "mono")
    return any(style in name for style in styles), "sans" not in name, len(name)
