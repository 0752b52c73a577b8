"""The rule for outputs: a command replaces yolort's own earlier output, and no other file."""

import re
from pathlib import Path

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, reading

_START_BYTES = 2**16


def check_replaceable(path: StrPath, signature: bytes, kind: str, remedy: str) -> None:
    """Refuse a folder, and a file that is neither empty nor an earlier output of this kind. Pipes and devices pass.

    Args:
        signature: a regular expression for the bytes with which every output of this kind begins.
        kind: the output's name, as in "a plan".
    """
    file = Path(path)
    if file.is_dir():
        raise YolortError(f"{path}: is a folder. {remedy}")
    if not file.is_file():
        return
    with reading(path), file.open("rb") as opened:
        start = opened.read(_START_BYTES)
    if start and not re.match(signature, start):
        raise YolortError(f"{path}: exists and is not {kind} that yolort wrote. {remedy}")
