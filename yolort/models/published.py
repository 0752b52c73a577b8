"""Published Darknet weights: their checksums, and a download that lets nothing else into the cache."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from yolort.common.console import log, progress
from yolort.common.errors import YolortError
from yolort.common.files import cache_dir, reading, writing
from yolort.common.urls import redact


class Published(NamedTuple):
    urls: tuple[str, ...]  # the makers' own first
    size: int
    digest: str
    algorithm: str = "md5"  # all that is on record for Darknet's own files


_PJREDDIE = "https://data.pjreddie.com/files"
_ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download"
_FASTEST = (
    "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70"
    "/ModelZoo/yolo-fastest-1.1_coco"
)


def _at(file: str, *folders: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{file}.weights" for folder in folders)


PUBLISHED = {
    "yolov2": Published(
        _at("yolov2", _PJREDDIE, "https://huggingface.co/NAVEEN-28/yolov2-weights/resolve/main"),
        203_934_260,
        "70d89ba2e180739a1c700a9ff238e354",
    ),
    "yolov2-tiny": Published(
        _at("yolov2-tiny", _PJREDDIE, f"{_ALEXEYAB}/darknet_yolo_v3_optimal"),
        44_948_600,
        "04904b18f0e0835d8e1d6e75d3fa93fe",
    ),
    "yolov3": Published(
        _at("yolov3", _PJREDDIE, f"{_ALEXEYAB}/darknet_yolo_v3_optimal"),
        248_007_048,
        "c84e5b99d0e52cd466ae710cadf6d84c",
    ),
    "yolov3-tiny": Published(
        _at("yolov3-tiny", _PJREDDIE, "https://huggingface.co/ggml-org/models-moved/resolve/main/yolo"),
        35_434_956,
        "3bcd6b390912c18924b46b26a9e7ff53",
    ),
    "yolov4-tiny": Published(
        _at("yolov4-tiny", f"{_ALEXEYAB}/darknet_yolo_v4_pre", f"{_ALEXEYAB}/yolov4"),
        24_251_276,
        "8911bf808aed305d6854c4ea48fcc731",
    ),
    "yolo-fastest": Published(
        _at("yolo-fastest-1.1", _FASTEST),
        1_384_268,
        "1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890",
        "sha256",
    ),
    "yolo-fastest-xl": Published(
        _at("yolo-fastest-1.1-xl", _FASTEST),
        3_693_964,
        "fac5fb41786c1f38f04972a658443b189f48720d7d117f9a044100e98a35b0c5",
        "sha256",
    ),
}


def is_published(path: Path, name: str) -> bool:
    _, size, digest, algorithm = PUBLISHED[name]
    with reading(path), path.open("rb") as file:
        return (
            path.stat().st_size == size
            and hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest() == digest
        )


class _HostFailed(YolortError):
    """One host did not give the file. Another may."""


class _ProgressBar:
    """Takes pooch's reports of progress, and stops a host that sends far more than the file."""

    def __init__(self, advance: Callable[[int], None], size: int) -> None:
        self._advance = advance
        self._allowed = 2 * size  # pooch counts a short chunk as a whole one

    def update(self, count: int) -> None:
        self._advance(count)
        self._allowed -= count
        if self._allowed < 0:
            raise ValueError("too many bytes")

    def reset(self) -> None:
        self._allowed = sys.maxsize

    def close(self) -> None:
        """The caller removes the bar."""


def download(name: str) -> Path:
    """The published weights of a built-in model: from the cache, `YOLORT_WEIGHTS_URL`, or each host in turn."""
    if name not in PUBLISHED:
        raise YolortError(f"{name}: no checksum is known for its weights, so they are not downloaded. Pass --weights.")
    path, published = cache_dir() / "weights" / f"{name}.weights", PUBLISHED[name]
    if path.is_file() and is_published(path, name):
        return path
    urls, failures = published.urls, []
    if mirror := os.environ.get("YOLORT_WEIGHTS_URL"):
        urls = (f"{mirror.rstrip('/')}/{urls[0].rpartition('/')[2]}",)
    for url in urls:
        try:
            _fetch(url, path, published)
            return path
        except _HostFailed as error:
            failures.append(str(error))
    raise YolortError(f"{'. '.join(failures)}. Try again, or fetch the file some other way and pass it with --weights.")


def _fetch(url: str, path: Path, published: Published) -> None:
    """The errors of requests quote the URL, which may hold a mirror's secrets, so only their kind is passed on."""
    import pooch
    import requests

    log.info("Downloading %s to %s", redact(url), path)
    pooch.get_logger().setLevel("WARNING")  # it would print the whole URL
    scheme, _, rest = url.partition("://")
    login, _, address = rest.rpartition("@")  # a password may hold "/" or "#", which a URL parser would split at
    user, _, password = login.partition(":")
    auth = (unquote(user).encode(), unquote(password).encode()) if login else None
    checksum = f"{published.algorithm}:{published.digest}"
    with writing(path), progress() as display:
        advance = functools.partial(display.advance, display.add_task(path.name, total=published.size))
        downloader = pooch.HTTPDownloader(_ProgressBar(advance, published.size), timeout=30, auth=auth)
        try:
            pooch.retrieve(f"{scheme}://{address}", checksum, path.name, path.parent, downloader=downloader)
        except requests.RequestException as error:
            cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
            raise _HostFailed(f"{redact(url)}: cannot be downloaded ({cause})") from None
        except ValueError:
            raise _HostFailed(f"{redact(url)}: sent bytes that fail the checksum ({checksum})") from None
