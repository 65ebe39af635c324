"""Writes lines to a file, and posts them to a server."""

from __future__ import annotations

import collections
import http
import os
import socket
import threading
import urllib.error
import urllib.request

from . import _state

MAX_BACKLOG_BYTES = 32 << 20
# A post takes no more text once it has this much.
POST_BYTES = 1 << 20
POST_TIMEOUT_SECONDS = 10


def file_suffix(pid: int) -> str:
    """Returns how the name of a process's step file ends, by which its launcher can find the file."""
    return f".{socket.gethostname()}.{pid}.jsonl"


def append(path: str, text: bytes) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(text)


class Poster:
    """Keeps lines while the server is away, and drops the oldest beyond a limit."""

    def __init__(self, server: str, *, warns: bool) -> None:
        if "://" not in server:
            server = "http://" + server
        self.url = server.rstrip("/") + "/api/v1/steps"
        self.headers = {"Content-Type": "application/x-ndjson"}
        token = os.environ.get("GPUTALLY_TOKEN", "").strip()
        if token:
            self.headers["Authorization"] = "Bearer " + token
        self.warns = warns

        self.lock = threading.Lock()
        self.backlog: collections.deque[bytes] = collections.deque()
        self.backlog_bytes = 0

    def add(self, text: bytes) -> None:
        """Queues some whole lines."""
        with self.lock:
            self.backlog.append(text)
            self.backlog_bytes += len(text)
            while self.backlog_bytes > MAX_BACKLOG_BYTES:
                self.backlog_bytes -= len(self.backlog.popleft())

    def flush(self) -> None:
        """Posts the backlog, and stops at the first post that is worth trying again later."""
        while self.backlog:
            body = self._take_body()
            if not self.post(body, POST_TIMEOUT_SECONDS):
                self._put_back(body)
                return

    def post(self, body: bytes, timeout: float) -> bool:
        """Returns whether the body is done with: the server has either taken it or refused it for good."""
        try:
            request = urllib.request.Request(self.url, body, self.headers)
            with urllib.request.urlopen(request, timeout=timeout):
                return True
        except Exception as error:
            if self.warns:
                _state.warn(f"steps do not reach the server, and training goes on: {error}")
            return _is_refusal(error)

    def _take_body(self) -> bytes:
        body = b""
        with self.lock:
            while self.backlog and len(body) < POST_BYTES:
                body += self.backlog.popleft()
            self.backlog_bytes -= len(body)
        return body

    def _put_back(self, body: bytes) -> None:
        with self.lock:
            self.backlog.appendleft(body)
            self.backlog_bytes += len(body)


def _is_refusal(error: Exception) -> bool:
    if not isinstance(error, urllib.error.HTTPError):
        return False
    return 400 <= error.code < 500 and error.code != http.HTTPStatus.TOO_MANY_REQUESTS
