"""What the caller passed, as a list of sources."""

import glob
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from yolort import images
from yolort.common import urls
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core.frame import Frame
from yolort.video.reading.stills import is_still

if TYPE_CHECKING:
    from yolort.video.reading.sound import Sound

VIDEO_SUFFIXES = frozenset(
    ".264 .265 .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .h264 .h265 .hevc .ivf .m1v .m2t .m2ts .m2v .m4v .mjpeg "
    ".mjpg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogv .qt .rm .rmvb .ts .vob .webm .wmv .wtv .y4m".split()
)
_LONGEST_STEM = 200  # bytes


@dataclass(eq=False)
class Source:
    """One image, video or run of frames. Its reader fills in the fields from `live` on."""

    kind: Literal["image", "file", "url", "camera", "frames", "missing"]
    name: str  # safe to show
    target: Any = field(repr=False)  # a path, a URL with its password, a device, an iterable, or what is wrong
    relative: Path = field(default_factory=Path)  # its place in the folder that it was found in
    live: bool = False
    length: int | None = None  # in frames, where the file says
    rate: Fraction | None = None
    sound: "Sound | None" = None

    def stem(self) -> str:
        """The start of the names of files that are made from it, short enough to be added to."""
        if self.relative.name:
            stem = self.relative.stem
        else:  # `name` has no secret in it
            stem = re.sub(r"[^\w-]+", "_", self.name.split("://")[-1]).strip("_") or "stream"
        while len(stem.encode(errors="replace")) > _LONGEST_STEM:
            stem = stem[:-1]
        return stem


class TimedFrame(NamedTuple):
    """A frame on its way to the detector."""

    source: Source
    index: int  # type: ignore[assignment]
    time: float
    pixels: Frame
    arrived: float  # by `ReadOptions.clock`
    skipped: int = 0  # the source's frames so far that the time range left out


def find_sources(given: Any, *outputs: Path) -> list[Source]:
    """Folders and globs are listed once, now. They leave out what is in the folders `outputs`."""
    if isinstance(given, Mapping):
        return [source for name, item in given.items() for source in _renamed(_sources_in(item, outputs), str(name))]
    several = isinstance(given, list | tuple) and not all(map(_is_frame, given))
    sources = [source for item in (given if several else [given]) for source in _sources_in(item, outputs)]
    _number(sources)
    return sources


def _renamed(sources: list[Source], name: str) -> list[Source]:
    """Give a source the caller's name for it. The files of a folder get that name before their own."""
    for source in sources:
        source.name = name if len(sources) == 1 else str(name / source.relative)
    return sources


def _number(sources: list[Source]) -> None:
    """A URL that its host does not identify gets its number among the URLs. Iterables are numbered from the second."""
    streams = [source for source in sources if source.kind == "url"]
    counts = Counter(source.name for source in streams)
    for number, source in enumerate(streams, 1):
        if counts[source.name] > 1 or source.name.endswith("://"):
            source.name += f" #{number}"
    iterables = [source for source in sources if source.kind == "frames"]
    for number, source in enumerate(iterables[1:], 2):
        source.name += f" #{number}"


def is_av_frame(item: Any) -> bool:
    av = sys.modules.get("av")  # there is none unless PyAV has been imported
    return av is not None and isinstance(item, av.VideoFrame)


def is_video(name: str) -> bool:
    """By its name alone. Any URL counts."""
    return bool(urls.scheme_of(name)) or Path(name).suffix.lower() in VIDEO_SUFFIXES


def _is_frame(item: Any) -> bool:
    if is_av_frame(item):
        return True
    return (
        isinstance(item, Frame | bytes | bytearray | memoryview)
        or hasattr(item, "getexif")
        or len(getattr(item, "shape", ())) in (2, 3)
    )


def _sources_in(item: Any, outputs: Sequence[Path]) -> list[Source]:
    if isinstance(item, Source):
        return [item]
    if isinstance(item, str) and item.isdecimal() and not Path(item).exists():
        return [_camera(item)]
    if isinstance(item, str | os.PathLike):
        return _named(os.fspath(item), outputs)
    if isinstance(item, int) and not isinstance(item, bool):
        return [_camera(str(item))]
    if _is_frame(item):
        return [Source("frames", "frames", [item])]
    if isinstance(item, Iterable):
        return [Source("frames", "frames", item)]
    raise YolortError(
        f"a source is a {type(item).__name__}. Pass a path, a URL, a camera's number, frames, or a list of these."
    )


def _camera(device: str) -> Source:
    return Source("camera", f"camera {device}" if device.isdecimal() else device, device, live=True)


def _missing(name: str, problem: str) -> list[Source]:
    return [Source("missing", name, f"{name}: {problem}")]


def _named(text: str, outputs: Sequence[Path]) -> list[Source]:
    scheme = urls.scheme_of(text)
    if scheme == "file":
        text = unquote(urlsplit(text).path)
    elif scheme in urls.SCHEMES:
        return [Source("url", urls.redact(text), scheme + text[len(scheme) :], live=scheme in urls.LIVE_SCHEMES)]
    elif scheme:
        return _missing(
            urls.redact(text), f"is not a kind of URL that yolort reads. Use {', '.join(sorted(urls.SCHEMES))}."
        )
    path, exists = Path(text), os.path.exists(text)  # noqa: PTH110 (Path.exists raises for a name that is too long)
    if exists and path.is_dir():
        closed: list[OSError] = []
        found = _listed(path, _walk(path, closed), outputs)
        for error in closed:
            found += _missing(error.filename, f"cannot read it ({error.strerror}). Check its permissions.")
        return found or _missing(text, "holds no images or videos. Check the folder.")
    if exists and path.is_char_device():
        return [_camera(text)]
    if exists:
        return [_file(text, Path(path.name))]
    if magic := re.search(r"[*?[]", text):
        root = Path(text[: magic.start()] + "_").parent
        matches = map(Path, glob.glob(text, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        if found := _listed(root, (match for match in matches if not match.is_dir()), outputs):
            return found
        return _missing(urls.redact_mistyped(text), "matches no image or video. Check the pattern.")
    return _missing(urls.redact_mistyped(text), "there is no such file or folder. Check the path.")


def _walk(folder: Path, errors: list[OSError]) -> Iterator[Path]:
    """The files under `folder`, and the folders that are not entered because they are hidden or are links."""
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        left_out = [name for name in folders if name.startswith(".") or Path(parent, name).is_symlink()]
        folders[:] = [name for name in folders if name not in left_out]
        yield from (Path(parent, name) for name in names + left_out)


def _is_media(path: Path) -> bool:
    if path.name.startswith(".") or path.is_dir():
        return False
    return path.suffix.lower() in VIDEO_SUFFIXES or images.is_image(path) or is_still(path)


def _listed(root: Path, paths: Iterable[Path], outputs: Sequence[Path]) -> list[Source]:
    """The images and videos among `paths`. The rest are counted in a warning."""
    candidates = sorted(paths)
    for output in outputs:
        saved = output.resolve()
        if saved == root.resolve():
            raise YolortError(
                f"{output}: is searched for inputs, so it cannot take the output. Save to another folder."
            )
        if saved.is_relative_to(root.resolve()):
            candidates = [path for path in candidates if not path.parent.resolve().is_relative_to(saved)]
    found = []
    skipped: dict[str, list[Path]] = {"file": [], "folder": []}
    for path in candidates:
        if _is_media(path):
            inner = path.relative_to(root)
            found.append(_file(str(path), Path(path.name) if ".." in inner.parts else inner))
        else:
            skipped["folder" if path.is_dir() else "file"].append(path)
    for kind, left in skipped.items():
        if left:
            count = f"1 {kind}" if len(left) == 1 else f"{len(left)} {kind}s"
            log.warning("%s: skipped %s, such as %s. To read one, give it as a source.", root, count, left[0])
    return found


def _file(name: str, relative: Path) -> Source:
    path = Path(name).absolute()
    return Source("image", name, path, relative, length=1) if is_still(path) else Source("file", name, path, relative)
