"""Darknet's .cfg grammar."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import reading

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
    "conn": "connected",
    "local_avg": "local_avgpool",
    "reorg_old": "reorg",
}
_NUMBER = re.compile(r"[-+]?(\d{1,20}(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?f?", re.ASCII)


@dataclass(frozen=True)
class Section:
    """One [kind] with its keys. `lines` has each key's line in `source`, and under "" the section's own.

    `stray` has the text of each line that is not a key=value, by its number.
    """

    kind: str
    options: Mapping[str, str]
    source: str = "the model"
    lines: Mapping[str, int] = field(default_factory=dict)
    stray: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, kind: str, **options: object) -> "Section":
        return cls(kind, {}).changed(**options)

    def changed(self, **options: object) -> "Section":
        """With these keys set, or removed where None."""
        merged = {**self.options, **options}
        return replace(self, options={key: _as_text(value) for key, value in merged.items() if value is not None})

    def where(self, key: str = "") -> str:
        line = self.lines.get(key) or self.lines.get("")
        return f"{self.source}:{line}" if line else self.source

    def error(self, problem: str, key: str = "") -> YolortError:
        named = f" {key}={self.options[key][:60]}" if key in self.options else f" {key}" if key else ""
        return YolortError(f"{self.where(key)}: [{self.kind}]{named} {problem}")

    def text(self, key: str, default: str) -> str:
        return self.options.get(key, default).lower()

    def numbers(self, key: str) -> list[float]:
        """A comma-separated list; empty where the key is absent."""
        listed, *comment = re.split("[#;]", "".join(self.text(key, "").split()), maxsplit=1)
        if comment and "," in comment[0] and key in ("layers", "from", "mask"):
            raise self.error("has a comma in its comment, which Darknet reads as one more entry. Remove it.", key)
        items = listed.rstrip(",").split(",") if key in self.options else []
        if not all(_NUMBER.fullmatch(item) and math.isfinite(float(item.rstrip("f"))) for item in items):
            raise self.error("is not a number or a list of numbers. Correct it.", key)
        return [float(item.rstrip("f")) for item in items]

    def number(self, key: str, default: float) -> float:
        values = self.numbers(key) or [default]
        if len(values) > 1:
            raise self.error("must be one number. Write decimals with a point.", key)
        return values[0]

    def integer(self, key: str, default: int, least: int | None = 1, most: int = 10**8) -> int:
        value = int(self.number(key, default))
        if abs(value) > most or (least is not None and value < least):
            if key not in self.options:
                raise self.error("is missing. Add it.", key)
            raise self.error(f"must be from {-most if least is None else least:,} to {most:,}. Correct it.", key)
        return value

    def flag(self, key: str) -> bool:
        return int(self.number(key, 0)) != 0


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_as_text, value))
    return str(int(value) if isinstance(value, bool) else value).removesuffix(".0")


def read_cfg(path: Path) -> list[Section]:
    """Darknet reads bytes, so comments come in every encoding. All that counts in a cfg is ASCII."""
    with reading(path):
        limits.check(path.stat().st_size, limits.TEXT_BYTES, f"{path}: the size in bytes", "Check that it is a cfg.")
        return parse_cfg(path.read_text("utf-8-sig", errors="replace"), str(path))


def parse_cfg(text: str, source: str) -> list[Section]:
    """The sections, [net] first. As in Darknet, the first of two equal keys wins and a key with no value is absent."""
    sections: list[Section] = []
    options: dict[str, str] = {}
    lines: dict[str, int] = {}
    stray: dict[int, str] = {}
    for number, raw in enumerate(text.split("\n"), 1):
        line = "".join(raw.split()).lower()
        if not line or line[0] in "#;":
            continue
        if header := re.fullmatch(r"\[(\w+)\]([#;].*)?", line):
            limits.check(len(sections), limits.LAYERS, f"{source}: the number of layers", "Check that it is a cfg.")
            options, lines, stray = {}, {"": number}, {}
            sections.append(Section(_ALIASES.get(header[1], header[1]), options, source, lines, stray))
        elif not sections or line[0] == "[" or re.fullmatch(r"[^=]*\]", line):  # a header with a typo is no stray word
            raise YolortError(
                f"{source}:{number}: {raw.strip()[:60]!r} is neither a [section] nor a key=value inside one. "
                "Correct it or start it with #, and save the file as UTF-8."
            )
        elif "=" not in line:
            stray[number] = raw.strip()
        elif (key := line.partition("=")[0]) not in options and (value := raw.partition("=")[2].strip()):
            options[key], lines[key] = value, number
    if len(sections) < 2 or sections[0].kind != "net":
        raise YolortError(f"{source}: does not hold a [net] section followed by layers. Pass a Darknet .cfg file.")
    return sections


def render_cfg(sections: Iterable[Section]) -> str:
    blocks = ([f"[{s.kind}]", *(f"{key}={value}" for key, value in s.options.items())] for s in sections)
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"
