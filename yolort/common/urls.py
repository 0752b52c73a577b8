"""URLs, and the one place where their secrets are hidden."""

import contextlib
import hashlib
import os
import re

LIVE_SCHEMES = frozenset({"rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp"})
SCHEMES = LIVE_SCHEMES | {"http", "https"}

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_HARMLESS = re.compile(r"(channel|subtype|stream|camera|profile|fps|resolution)=[\dx]{1,9}(\.sdp)?", re.IGNORECASE)
_HIDDEN = re.compile(r"\*\*\*([0-9a-f]{4})?")
# What people name a path: "Streaming", "cam01", "h264Preview", "1080p", "20240131".
_WORD = re.compile(r"([A-Z]?[a-z]{1,14}|[A-Z]{1,6})?\d{0,14}([A-Z][a-z]{2,14}){0,3}(\d{1,4}[a-z]?|[a-z])?")
_SHORTEST_TOKEN = 12
# In running text. A `Path` makes // into /, and a password may hold spaces.
_URL = re.compile(
    r"(?i)\b(?:(https?|rtsps?|rtmp[est]*|ftp|srt):/+|([a-z][a-z0-9+.-]*)://)"
    r"((?:[^\s/:@]*:(?!\d+[/:\s]|\s)[^@\n]*@)?\S+?)(?=[:.,)'\"]*(?:\s|$))"
)
_LOGIN = re.compile(r"(?<![\w.-])[\w.-]+:[^\s@/]+@(?=[\w.-]+(?::\d|/))")  # of a URL that lacks its scheme


def scheme_of(text: str) -> str | None:
    return match[1].lower() if (match := _SCHEME.match(text)) else None


def redact(url: str) -> str:
    """`url` without its user and password, and with *** for keys in its path and for parameters' values.

    People leave "@", "/" and "#" unescaped in passwords, and some cameras take theirs in the path, so this does not
    parse the URL: it hides whatever any reading of it would call a secret.
    """
    prefix = match[0] if (match := _SCHEME.match(url)) else ""
    rest = url[len(prefix) :]
    hidden = [False] * len(rest)
    host_end = len(re.split(r"[/?#]", rest, maxsplit=1)[0])
    in_parameters = False
    for part in re.compile(r"[^?&]+").finditer(rest, host_end):
        in_parameters = in_parameters or rest[part.start() - 1] == "?"
        key = re.search(r"[=#]", part[0])
        if (key or in_parameters) and not _HARMLESS.fullmatch(part[0]):
            start = part.start() + (key.end() if key else 0)
            hidden[start : part.end()] = [True] * (part.end() - start)
        in_parameters = in_parameters or bool(key)
    shown = "".join("\0" if hide else letter for letter, hide in zip(rest, hidden, strict=True))
    shown = re.sub("\0+", "***", shown[rest.rfind("@") + 1 :])
    address = re.split(r"[?&=#]", shown, maxsplit=1)[0]
    return prefix + _without_keys(scheme_of(url) or "", address) + shown[len(address) :]


def _without_keys(scheme: str, address: str) -> str:
    """`address` is a host and a path. RTMP has its key after the application's name, and RTSPS as the whole path."""
    host, *parts = address.split("/")
    first_key = len(parts)
    if scheme.startswith("rtmp"):
        first_key = 1 if any(parts[1:]) else 0
    elif scheme == "rtsps":
        first_key = 0
    for index, part in enumerate(parts):
        if part and not _HIDDEN.fullmatch(part) and (index >= first_key or _is_token(part)):
            parts[index] = _stand_in(part)
    return "/".join([host, *parts])


def _is_token(part: str) -> bool:
    stem = re.sub(r"\.[a-z0-9]{2,4}$|%[0-9A-F]{2}", " ", part).strip()
    return len(stem) >= _SHORTEST_TOKEN and not all(map(_WORD.fullmatch, re.findall(r"[A-Za-z0-9]+", stem)))


def _stand_in(key: str) -> str:
    """Four digits of a hash tell long keys apart. A short key gets none, since they would help to guess it."""
    if len(key) < _SHORTEST_TOKEN:
        return "***"
    return "***" + hashlib.sha256(key.encode(errors="replace")).hexdigest()[:4]


def redact_mistyped(text: str) -> str:
    """For something that names no file, and may be a URL with a slip in it."""
    return redact(text) if scheme_of(text) or re.search(r":.*@|[?&/]\w+=", text) else redact_within(text)


def redact_within(text: str) -> str:
    """`text` with each URL in it redacted."""
    return _LOGIN.sub("", _URL.sub(lambda match: redact(f"{match[1] or match[2]}://{match[3]}"), text))


def redact_exception(error: BaseException | None) -> None:
    """Redact, in place, the text of `error` and of every exception that a traceback would show with it."""
    waiting, seen = [error], set()
    while waiting:
        if (error := waiting.pop()) is None or id(error) in seen:
            continue
        seen.add(id(error))
        error.args = tuple(map(_redacted_value, error.args))
        for name in ("filename", "filename2", "strerror", "message"):
            value = getattr(error, name, None)
            if (safe := _redacted_value(value)) is not value:
                with contextlib.suppress(AttributeError):  # a property, which reads from `args`
                    setattr(error, name, safe)
        waiting += [error.__cause__, error.__context__]


def _redacted_value(value: object) -> object:
    if isinstance(value, str | os.PathLike) and (safe := redact_within(str(value))) != str(value):
        return safe
    return value
