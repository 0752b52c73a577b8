"""HTTP responses as files for FFmpeg to read.

FFmpeg's own client does not check the certificates of a playlist's segments, and does not tell a response that ended
from one that broke off.
"""

import functools
import http.client
import io
import logging
import ssl
import threading
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import requests
import urllib3
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

CHECK_LOGIN = "Check the user and the password."
_FAILURES = (OSError, ValueError, urllib3.exceptions.HTTPError)
_CLOSED_EARLY = "the connection closed early"
_SHORT_SEEK = 2**18  # bytes: reading past them is quicker than a new request

# urllib3 logs each request's path and query, which may be secret.
for _name in "urllib3.connection", "urllib3.connectionpool":
    logging.getLogger(_name).addFilter(lambda _: not threading.current_thread().name.startswith("yolort-stream"))


@dataclass(eq=False)
class ReadError(Exception):
    """Why a connection is over. It holds no URL, and no other exception, whose text might have one."""

    cause: str
    status: int | None = None  # the server's HTTP status, if it answered
    passing: bool = False  # the network or the server failed, and may recover
    remedy: str | None = None  # for a refused password or certificate, where asking again would be of no use


def _explained(error: BaseException) -> ReadError:
    """The first cause of `error`, without the wrappers of requests and urllib3, which quote the URL."""
    while error.__context__ and not isinstance(error, http.client.IncompleteRead):
        error = error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = "If you trust the server, name its authority's file in SSL_CERT_FILE."
        return ReadError(f"the server's certificate is not trusted: {error.verify_message}", remedy=remedy)
    if isinstance(error, TimeoutError):
        return ReadError("no data came in time", passing=True)
    if isinstance(error, OSError) and error.strerror:
        return ReadError(error.strerror, passing=True)
    if isinstance(error, ConnectionError | http.client.IncompleteRead):
        return ReadError(_CLOSED_EARLY, passing=True)
    return ReadError("the address or the answer is not valid HTTP")


class Session(requests.Session):
    """The requests of one source, with their cookies and logins. A login goes only to the server that it came with."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._timeout = timeout
        self._logins: dict[tuple[str, ...], str] = {}  # "user:password" by scheme, host and port
        self.headers.update({"User-Agent": "yolort", "Accept-Encoding": "identity", "Connection": "close"})
        self.trust_env = False  # or requests would send the passwords in ~/.netrc
        system = ssl.get_default_verify_paths()
        self.verify = system.cafile or system.capath or True

    def get_range(self, url: str, start: int = 0, end: int | None = None) -> requests.Response:
        """The response for the bytes from `start` up to `end`. Raises ReadError, with no exception chained."""
        try:
            response = self._get_with_login(url, f"bytes={start}-{'' if end is None else end - 1}")
        except _FAILURES as error:
            failure = _explained(error)
        else:
            status = response.status_code
            if status >= http.HTTPStatus.MULTIPLE_CHOICES:
                cause = f"the server answered {status} {http.client.responses.get(status, '')}"
                remedy = CHECK_LOGIN if status in (401, 403) else None
                failure = ReadError(cause, status, status >= http.HTTPStatus.INTERNAL_SERVER_ERROR, remedy)
            elif start and status != http.HTTPStatus.PARTIAL_CONTENT:
                failure = ReadError("the server takes no range requests")
            else:
                return response
            response.close()
        raise failure

    def _get_with_login(self, url: str, byte_range: str) -> requests.Response:
        """Answers a challenge once, since repeating a wrong password can lock a camera's account."""
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        url = parts._replace(netloc=host).geturl()
        if login:
            self._logins[urlsplit(url.lower())[:2]] = login
        proxies = requests.utils.get_environ_proxies(url)
        get = functools.partial(
            self.get, headers={"Range": byte_range}, stream=True, timeout=self._timeout, proxies=proxies
        )
        response = get(url)
        login = self._logins.get(urlsplit(response.url.lower())[:2], "")
        if response.status_code != http.HTTPStatus.UNAUTHORIZED or not login:
            return response
        response.close()
        user, _, password = login.partition(":")
        if "digest " in response.headers.get("WWW-Authenticate", "").lower():
            return get(response.url, auth=HTTPDigestAuth(unquote(user), unquote(password)))
        return get(response.url, auth=HTTPBasicAuth(unquote_to_bytes(user), unquote_to_bytes(password)))


class Download:
    """A response's body. A read that fails looks like the end, so that FFmpeg gives up the frames that it holds.

    Attributes:
        url: where the body came from, after redirects.
        size: in bytes, if the server says.
        failure: why the body ended early, if it did.
    """

    def __init__(self, session: Session, url: str, start: int = 0, end: int | None = None) -> None:
        self._session = session
        response = self._response = session.get_range(url, start, end)
        self.url: str = response.url
        self.name = "download" + PurePosixPath(urlsplit(self.url).path).suffix[:8]  # FFmpeg's hint of the format
        self.is_multipart = response.headers.get("Content-Type", "").lower().startswith("multipart/")
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        is_partial = response.status_code == http.HTTPStatus.PARTIAL_CONTENT
        self.size: int | None = None if start else response.raw.length_remaining
        if is_partial and total.isdecimal():
            self.size = int(total)
        self.failure: ReadError | None = None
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
            self.failure = ReadError(_CLOSED_EARLY, passing=True)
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
            self._response = self._session.get_range(self.url, self._position, self._end)
            self._next = self._requested_from = self._position
        except ReadError as error:
            self.failure = error

    def _take(self, count: int) -> bytes:
        data = bytes(self._peeked[:count]) or self._receive(count)
        del self._peeked[:count]
        self._next += len(data)
        return data

    def _receive(self, count: int) -> bytes:
        try:
            return b"" if self.failure else self._response.raw.read1(count)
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
