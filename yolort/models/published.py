"""Darknet's published weights: their checksums, and a download that lets nothing else into the cache."""

import base64
import hashlib
import http.client
import os
import urllib.request
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from yolort.common.console import log, progress
from yolort.common.errors import YolortError
from yolort.common.files import atomic, cache_dir, reading
from yolort.common.urls import redact


class Published(NamedTuple):
    folder_url: str
    size: int
    md5: str


_PJREDDIE = "https://data.pjreddie.com/files"
_ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v4_pre"
PUBLISHED = {
    "yolov2": Published(_PJREDDIE, 203_934_260, "70d89ba2e180739a1c700a9ff238e354"),
    "yolov2-tiny": Published(_PJREDDIE, 44_948_600, "04904b18f0e0835d8e1d6e75d3fa93fe"),
    "yolov3": Published(_PJREDDIE, 248_007_048, "c84e5b99d0e52cd466ae710cadf6d84c"),
    "yolov3-tiny": Published(_PJREDDIE, 35_434_956, "3bcd6b390912c18924b46b26a9e7ff53"),
    "yolov4-tiny": Published(_ALEXEYAB, 24_251_276, "8911bf808aed305d6854c4ea48fcc731"),
}


def is_published(path: Path, name: str) -> bool:
    with reading(path), path.open("rb") as file:
        return (
            path.stat().st_size == PUBLISHED[name].size
            and hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == PUBLISHED[name].md5
        )


def _request(url: str) -> urllib.request.Request:
    """A mirror's login goes in a header: urllib would take it for part of the host, and quote it in its errors."""
    scheme, _, rest = url.partition("://")
    login, _, address = rest.rpartition("@")
    request = urllib.request.Request(f"{scheme}://{address}", headers={"User-Agent": "yolort"})
    if login:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote_to_bytes(login)).decode()}")
    return request


def download(name: str) -> Path:
    """The published weights of a built-in model, from the cache, from `YOLORT_WEIGHTS_URL` or from their makers."""
    if name not in PUBLISHED:
        raise YolortError(f"{name}: no checksum is known for its weights, so they are not downloaded. Pass --weights.")
    path, published = cache_dir() / "weights" / f"{name}.weights", PUBLISHED[name]
    if path.is_file() and is_published(path, name):
        return path
    url = f"{(os.environ.get('YOLORT_WEIGHTS_URL') or published.folder_url).rstrip('/')}/{path.name}"
    remedy = "Fetch the file some other way and pass it with --weights."
    log.info("Downloading %s to %s", redact(url), path)
    with atomic(path) as scratch:
        try:
            response = urllib.request.urlopen(_request(url), timeout=30)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise YolortError(f"{url}: cannot be downloaded ({error}). {remedy}") from error
        with response, scratch.open("wb") as file, progress() as bar:
            task = bar.add_task(path.name, total=published.size)
            while file.tell() <= published.size:
                try:
                    chunk = response.read(1 << 20)
                except (OSError, http.client.HTTPException) as error:
                    raise YolortError(f"{url}: the download broke off ({error}). Try again.") from error
                if not chunk:
                    break
                bar.advance(task, file.write(chunk))
        if not is_published(scratch, name):
            raise YolortError(
                f"{url}: sent {scratch.stat().st_size:,} bytes that fail the checksum "
                f"({published.size:,} bytes with MD5 {published.md5}). {remedy}"
            )
    return path
