"""URLs, and the one place where their secrets are hidden."""

import contextlib
import os
import re

LIVE_SCHEMES = frozenset({"rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp"})
SCHEMES = LIVE_SCHEMES | {"http", "https"}

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_HOST = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d+)?")
# A URL that lacks its scheme or has a slip in it. It begins with a scheme, port, login or IP address, or has a query.
_MISTYPED = re.compile(r"^[^/]*:(/|\d+/|.*@)|^\d+(\.\d+){3}/|[?&]\w+=")
_IN_TEXT = re.compile(
    r"""
    (?P<command> (pip\ install|git\ clone)\ .* )  # a remedy of yolort's own, which must stay whole
    | \b (?P<scheme> (https?|rtsps?|rtmp[est]*|ftp|srt)(?=:/) | [a-z][a-z0-9+.-]*(?=://) )
      ://?+  # a Path turns // into /
      (?P<address> ( [^\s/:@]*: (?!\d+[/:\s]|\s) [^@\n]*@ )? \S+? )  # a password may hold spaces
      (?= [:.,)'"]* (\s|$) )  # the sentence's punctuation
    | (?<![\w.-]) (?P<schemeless> [\w.-]+:[^\s@/]+@[\w.-]+(:\d|/)\S*? ) (?= [:.,)'"]* (\s|$) )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def scheme_of(text: str) -> str | None:
    match = _SCHEME.match(text)
    return match[1].lower() if match else None


def redact(url: str) -> str:
    """The scheme, host and port of `url`. Any other part may be a secret.

    People leave "/", "#" and "@" unescaped in passwords. So where an "@" follows what looks like the host, that may
    be a login, and only the scheme is shown.
    """
    scheme = scheme_of(url)
    prefix = f"{scheme}://" if scheme else ""
    address = url[len(prefix) :]
    authority = re.split(r"[/?#]", address)[0]
    host = authority.rpartition("@")[2]
    if "@" in address[len(authority) :] or not _HOST.fullmatch(host):
        return prefix or "***"
    return prefix + host


def redact_mistyped(text: str) -> str:
    """For an argument that names no file, and may be a URL with a slip in it."""
    return redact(text) if _MISTYPED.search(text) else redact_within(text)


def redact_within(text: str) -> str:
    """`text` with each URL in it redacted."""
    return _IN_TEXT.sub(_redacted_match, text)


def _redacted_match(match: re.Match[str]) -> str:
    return match["command"] or redact(match["schemeless"] or f"{match['scheme']}://{match['address']}")


def redact_exception(error: BaseException | None) -> None:
    """Redact, in place, the text of `error` and of every exception that a traceback would show with it."""
    waiting = [error]
    seen = set()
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
