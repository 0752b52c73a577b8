"""HTTP servers on loopback."""

import contextlib
import http.server
import re
import shutil
import ssl
import subprocess
import threading

import pytest


@contextlib.contextmanager
def serving(answer, tls=None):
    """`answer(request)` writes the response to each GET. Yields the host and port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                answer(self)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send(request, body, length=None):
    request.send_response(200)
    if length:
        request.send_header("Content-Length", str(length))
    request.end_headers()
    request.wfile.write(body)


def send_chunked(request, body, finish=True):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    for start in range(0, len(body), 4096):
        chunk = body[start : start + 4096]
        request.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    if finish:
        request.wfile.write(b"0\r\n\r\n")


def send_range(request, body, longest=2**30):
    first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["Range"]).groups()
    part = body[int(first) : int(last or len(body)) + 1][:longest]
    request.send_response(206)
    request.send_header("Content-Range", f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}")
    request.send_header("Content-Length", str(len(part)))
    request.end_headers()
    request.wfile.write(part)


def files_in(folder, asked=None):
    """An answer that serves `folder`, and notes each path in `asked`."""

    def answer(request):
        path = folder / request.path.partition("?")[0].lstrip("/")
        if asked is not None:
            asked.append(path.name)
        return send_range(request, path.read_bytes()) if path.is_file() else request.send_error(404)

    return answer


def self_signed(folder):
    """A server's TLS context. Its certificate is `folder`/cert."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder.mkdir(exist_ok=True)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert", folder / "key")
    return tls
