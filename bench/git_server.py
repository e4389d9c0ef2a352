"""The git server that Vitrine and the baselines share: stock git over smart HTTP, and a minimal Git LFS API.

It can add latency, throttle packs and count responses.
"""

import contextlib
import gzip
import hashlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO, Any, Literal
from urllib.parse import urlsplit

from .repository import Repository
from .util import MIB

SHA256_HEX_LENGTH = 64
THROTTLED_BYTES_PER_SECOND = 2048
# Linux's TCP defaults: the initial window is ten segments, and the maximum is half of a 6 MiB buffer.
INITIAL_WINDOW_BYTES = 14_600
MAX_WINDOW_BYTES = 3 * MIB


@dataclass
class ResponseCounter:
    """Counts the ref listings and the packs that the server sends, by repository name."""

    ref_listings: Counter[str] = field(default_factory=Counter)
    packs: Counter[str] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def record_response(self, repository_name: str, response_body: bytes) -> None:
        with self.lock:
            if b"000dpackfile\n" in response_body:
                self.packs[repository_name] += 1
            elif b" refs/heads/" in response_body or b" HEAD" in response_body:
                self.ref_listings[repository_name] += 1


class GitServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, address: str, root_dir: Path) -> None:
        super().__init__((address, 0), _RequestHandler)
        self.address = address
        self.root_dir = root_dir
        # Delays the start of every response.
        self.response_delay_seconds = 0.0
        # The simulated round-trip time. It delays the start of every response, and each TCP window of its body.
        self.round_trip_seconds = 0.0
        self.response_counter: ResponseCounter | None = None
        # The names of the repositories whose packs are sent at THROTTLED_BYTES_PER_SECOND.
        self.throttled_repositories: set[str] = set()
        # The ids of the request handlers that are currently sending a throttled pack.
        self.throttled_transfers: set[int] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add_repository(self, name: str, source: Repository) -> Repository:
        """Serves a copy of `source`, which a benchmark may commit to."""
        return source.copy_to(self.root_dir / f"{name}.git")

    def get_url(self, repository: Repository) -> str:
        return f"http://{self.address}:{self.server_port}/{repository.path.name}"

    def get_lfs_object_path(self, oid: str) -> Path:
        return self.root_dir / f"lfs-{oid}"

    def add_lfs_object(self, chunks: Iterable[bytes]) -> bytes:
        """Stores `chunks` as one LFS object, and returns the content of its pointer file."""
        hasher = hashlib.sha256()
        size = 0
        with tempfile.NamedTemporaryFile(dir=self.root_dir, delete=False) as file:
            for chunk in chunks:
                hasher.update(chunk)
                size += file.write(chunk)

        oid = hasher.hexdigest()
        os.rename(file.name, self.get_lfs_object_path(oid))
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n".encode()


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: GitServer

    def do_GET(self) -> None:
        if self.path.startswith("/lfs/"):
            self._serve_lfs_download(oid=self.path[-SHA256_HEX_LENGTH:])
        else:
            service = urlsplit(self.path).query.removeprefix("service=")
            self._serve_git(service, "advertisement", b"")

    def do_PUT(self) -> None:
        """Receives an LFS object."""
        size = int(self.headers["Content-Length"])
        self.server.add_lfs_object(self.rfile.read(min(MIB, size - offset)) for offset in range(0, size, MIB))
        self._send_headers("text/plain", 0)

    def do_POST(self) -> None:
        if self.path.endswith("/info/lfs/objects/batch"):
            self._serve_lfs_batch(json.loads(self._read_body()))
        else:
            service = self.path.rsplit("/", 1)[1]
            self._serve_git(service, "result", self._read_body())

    def log_message(self, format: str, *arguments: object) -> None:
        """Disables the access log."""

    def _read_body(self) -> bytes:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while chunk_size := int(self.rfile.readline(), 16):
                # Each chunk ends with CRLF.
                body += self.rfile.read(chunk_size + 2)[:-2]
            self.rfile.readline()

        if self.headers.get("Content-Encoding") == "gzip":
            return gzip.decompress(body)
        return body

    def _send_headers(self, content_type: str, content_length: int | None = None) -> None:
        time.sleep(self.server.response_delay_seconds + self.server.round_trip_seconds)
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        if content_length is None:
            self.send_header("Connection", "close")
        else:
            self.send_header("Content-Length", str(content_length))
        self.end_headers()

    def _send_with_slow_start(self, body: IO[bytes]) -> None:
        """Simulates TCP slow start: sends one window of `body` in each round trip, and doubles the window each time."""
        window_bytes = INITIAL_WINDOW_BYTES
        next_send_time = time.monotonic()
        while chunk := body.read(window_bytes):
            time.sleep(max(0, next_send_time - time.monotonic()))
            self.wfile.write(chunk)
            window_bytes = min(2 * window_bytes, MAX_WINDOW_BYTES)
            next_send_time += self.server.round_trip_seconds

    def _send_throttled(self, body: bytes) -> None:
        self.server.throttled_transfers.add(id(self))
        with contextlib.suppress(ConnectionError):
            for offset in range(0, len(body), THROTTLED_BYTES_PER_SECOND):
                self.wfile.write(body[offset : offset + THROTTLED_BYTES_PER_SECOND])
                time.sleep(1)
        self.server.throttled_transfers.remove(id(self))

    def _serve_lfs_download(self, oid: str) -> None:
        with self.server.get_lfs_object_path(oid).open("rb") as file:
            self._send_headers("application/octet-stream", os.fstat(file.fileno()).st_size)
            self._send_with_slow_start(file)

    def _serve_lfs_batch(self, request: dict[str, Any]) -> None:
        for lfs_object in request["objects"]:
            url = f"http://{self.headers['Host']}/lfs/{lfs_object['oid']}"
            lfs_object["actions"] = {request["operation"]: {"href": url}}

        response_body = json.dumps({"objects": request["objects"]}).encode()
        self._send_headers("application/vnd.git-lfs+json", len(response_body))
        self.wfile.write(response_body)

    def _serve_git(self, service: str, response_kind: Literal["advertisement", "result"], request_body: bytes) -> None:
        git_dir = self.server.root_dir / self.path.split("/")[1]
        if service not in ("git-upload-pack", "git-receive-pack") or git_dir.suffix != ".git" or not git_dir.is_dir():
            self.send_error(404)
            return
        self._send_headers(f"application/x-{service}-{response_kind}")

        protocol = self.headers.get("Git-Protocol", "")
        environment = {**os.environ, "GIT_PROTOCOL": protocol}
        command = ["git", service.removeprefix("git-"), "--stateless-rpc", str(git_dir)]
        if response_kind == "advertisement":
            command.insert(2, "--advertise-refs")
            if service == "git-receive-pack" or "version=2" not in protocol:
                service_line = f"# service={service}\n"
                self.wfile.write(f"{len(service_line) + 4:04x}{service_line}0000".encode())

        self._send_git_output(git_dir.stem, command, environment, request_body)

    def _send_git_output(
        self, repository_name: str, command: list[str], environment: dict[str, str], request_body: bytes
    ) -> None:
        def run_git(stdout: int) -> bytes:
            return subprocess.run(command, input=request_body, stdout=stdout, env=environment).stdout

        response_counter = self.server.response_counter
        if self.server.round_trip_seconds:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
                assert process.stdin and process.stdout
                process.stdin.write(request_body)
                process.stdin.close()
                self._send_with_slow_start(process.stdout)
        elif repository_name in self.server.throttled_repositories and b"want " in request_body:
            self._send_throttled(run_git(subprocess.PIPE))
        elif response_counter:
            response_body = run_git(subprocess.PIPE)
            response_counter.record_response(repository_name, response_body)
            self.wfile.write(response_body)
        else:
            # Git writes directly to the socket, so that Python's overhead is not part of the measurement.
            run_git(self.connection.fileno())
