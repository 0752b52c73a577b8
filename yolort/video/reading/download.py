"""HTTP responses as files for FFmpeg to read.

FFmpeg's own client does not check the certificates of a playlist's segments, and does not tell a response that ended
from one that broke off.
"""

import contextlib
import functools
import http.client
import io
import re
import socket
import ssl
import threading
import urllib.error
import urllib.request
import weakref
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit

_FAILURES = (OSError, ValueError, http.client.HTTPException)
_CLOSED_EARLY = "the connection closed early"
_SHORT_SEEK = 2**18  # bytes: reading past them is quicker than a new request


class DownloadError(Exception):
    """Its text is the cause alone, with no URL in it.

    Attributes:
        status: the server's HTTP status, if it answered.
        passing: whether the network or the server failed, and may recover.
        untrusted: whether the server's certificate failed its check.
    """

    def __init__(
        self,
        cause: str,
        status: int | None = None,
        *,
        passing: bool = False,
        timed_out: bool = False,
        untrusted: bool = False,
    ) -> None:
        super().__init__(cause)
        self.status, self.passing, self.timed_out, self.untrusted = status, passing, timed_out, untrusted


def _explained(error: object) -> DownloadError:
    if isinstance(error, urllib.error.HTTPError):
        error.close()
        cause = f"the server answered {error.code} {http.client.responses.get(error.code, '')}"
        return DownloadError(cause, error.code, passing=error.code >= http.HTTPStatus.INTERNAL_SERVER_ERROR)
    if isinstance(error, urllib.error.URLError):
        error = error.reason
    if isinstance(error, ssl.SSLCertVerificationError):
        return DownloadError(f"the server's certificate is not trusted: {error.verify_message}", untrusted=True)
    if isinstance(error, TimeoutError):
        return DownloadError("no data came in time", passing=True, timed_out=True)
    if isinstance(error, http.client.IncompleteRead | http.client.RemoteDisconnected):
        return DownloadError(_CLOSED_EARLY, passing=True)
    if isinstance(error, OSError):
        return DownloadError(error.strerror or "the connection failed", passing=True)
    return DownloadError("the address or the answer is not valid HTTP")


class _Connections(urllib.request.AbstractHTTPHandler):
    """Opens HTTP and HTTPS connections, and remembers their sockets so that another thread can end them."""

    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_

    def __init__(self) -> None:
        super().__init__()
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock, self._aborted = threading.Lock(), False

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(self._watched(http.client.HTTPConnection), request)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(self._watched(http.client.HTTPSConnection), request, context=self._tls)

    def _watched(self, kind: Any) -> Any:
        remember = self._remember

        class Watched(kind):
            def connect(self) -> None:
                super().connect()
                remember(self.sock)

        return Watched

    def _remember(self, connected: socket.socket) -> None:
        with self._lock:
            if self._aborted:
                raise ConnectionAbortedError
            self._sockets.add(connected)

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            for connected in self._sockets:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connected, socket.SHUT_RDWR)  # under TLS, whose state is the reader's


class _Login(urllib.request.BaseHandler):
    """Answers a challenge once. urllib would try a wrong password five times, which can lock a camera's account."""

    def __init__(self, passwords: urllib.request.HTTPPasswordMgr) -> None:
        self._digest = urllib.request.HTTPDigestAuthHandler(passwords)
        self._basic = urllib.request.HTTPBasicAuthHandler(passwords)

    def http_error_401(self, request: urllib.request.Request, body: Any, code: int, reason: str, headers: Any) -> Any:
        challenges = " ".join(headers.get_all("WWW-Authenticate", [])).lower()
        if request.has_header("Authorization") or not re.search(r"^digest\b|\bbasic\b", challenges):
            return None
        handler = self._digest if challenges.startswith("digest") else self._basic
        handler.parent = self.parent
        return handler.http_error_401(request, body, code, reason, headers)


class Session:
    """The requests of one source, with their cookies and passwords. A password goes only to the host it came with."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        self._connections = _Connections()
        self._opener = urllib.request.OpenerDirector()  # with no handler for file: or ftp:, where a redirect may point
        self._opener.addheaders = [("User-Agent", "yolort"), ("Accept", "*/*")]
        for handler in (
            self._connections,
            _Login(self._passwords),
            urllib.request.ProxyHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPErrorProcessor(),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.UnknownHandler(),
        ):
            self._opener.add_handler(handler)

    def get(self, url: str, start: int = 0, end: int | None = None) -> http.client.HTTPResponse:
        """The response for the bytes from `start` up to `end`. Raises DownloadError, with no exception chained."""
        try:
            headers = {"Range": f"bytes={start}-{'' if end is None else end - 1}"}
            request = urllib.request.Request(self._without_login(url), headers=headers)
            response: http.client.HTTPResponse = self._opener.open(request, timeout=self._timeout)
        except _FAILURES as error:
            failure = _explained(error)
        else:
            if not start or response.status == http.HTTPStatus.PARTIAL_CONTENT:
                return response
            response.close()
            failure = DownloadError("the server takes no range requests")
        raise failure

    def _without_login(self, url: str) -> str:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        if parts.username is not None:
            login = unquote(parts.username), unquote(parts.password or "")
            self._passwords.add_password(None, f"{parts.scheme}://{host}/", *login)
        path, query = (quote(part, "%/:=&?~+!$,;'@()*[]|", errors="surrogateescape") for part in parts[2:4])
        return parts._replace(netloc=host, path=path, query=query, fragment="").geturl()

    def abort(self) -> None:
        """End the reads that wait on a server. Any thread may call it."""
        self._connections.abort()


class Download:
    """A response's body. A read that fails looks like the end, so that FFmpeg gives up the frames that it holds.

    Attributes:
        url: where the body came from, after redirects.
        size: in bytes, if the server says.
        failure: why the body ended early, if it did.
    """

    def __init__(self, session: Session, url: str, start: int = 0, end: int | None = None) -> None:
        self._session = session
        response = self._response = session.get(url, start, end)
        self.url: str = response.url
        self.name = "download" + PurePosixPath(urlsplit(self.url).path).suffix[:8]  # FFmpeg's hint of the format
        self.is_multipart = response.headers.get_content_maintype() == "multipart"  # as from an MJPEG camera
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        is_partial = response.status == http.HTTPStatus.PARTIAL_CONTENT
        self.size = int(total) if is_partial and total.isdecimal() else None if start else response.length
        self.failure: DownloadError | None = None
        self._takes_ranges = is_partial or response.headers.get("Accept-Ranges") == "bytes"
        self._position = self._next = start  # where the caller is, and where the next byte at hand belongs
        self._requested_from = start
        self._end = self.size if end is None else end
        self._peeked = bytearray()

    def peek(self, count: int) -> bytes:
        """The first `count` bytes, or all of a shorter body. `read` gives them again."""
        while len(self._peeked) < count and (more := self._receive(count - len(self._peeked))):
            self._peeked += more
        return bytes(self._peeked[:count])

    def read(self, count: int) -> bytes:
        """What has arrived, up to `count` bytes. Empty at the end."""
        if self._end is not None:
            count = min(count, self._end - self._position)
        if count <= 0 or not self._catch_up():
            return b""
        data = self._take(count)
        if not data and self.seekable() and self._next > self._requested_from:  # a server may cap a range's length
            self._request_again()
            data = self._take(count)
        if not data and self._end is not None and not self.failure:
            self.failure = DownloadError(_CLOSED_EARLY, passing=True)
        self._position = self._next
        return data

    def _catch_up(self) -> bool:
        """Bring the response to where the caller has sought."""
        while 0 < (gap := self._position - self._next) <= _SHORT_SEEK and self._take(gap):
            pass
        if self._position != self._next:
            self._request_again()
        return self._position == self._next

    def _request_again(self) -> None:
        if self.failure:
            return
        self._response.close()
        self._peeked.clear()
        try:
            self._response = self._session.get(self.url, self._position, self._end)
            self._next = self._requested_from = self._position
        except DownloadError as error:
            self.failure = error

    def _take(self, count: int) -> bytes:
        data = bytes(self._peeked[:count]) or self._receive(count)
        del self._peeked[:count]
        self._next += len(data)
        return data

    def _receive(self, count: int) -> bytes:
        try:
            return b"" if self.failure else self._response.read1(count)
        except _FAILURES as error:
            self.failure = _explained(error)
            return b""

    def seekable(self) -> bool:
        return self._takes_ranges and self.size is not None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size or 0}[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._response.close()
