"""Where lines go: a file, and a server."""

from __future__ import annotations

import collections
import os
import socket
import threading
import urllib.error
import urllib.request

from . import _state

MAX_BACKLOG = 32 << 20
MAX_POST = 1 << 20


def file_ending(pid: int) -> str:
    return f".{socket.gethostname()}.{pid}.jsonl"


def append(path: str, text: bytes) -> None:
    with open(path, "ab", buffering=0) as file:
        file.write(text)


class Poster:
    """Keeps lines while the server is away, and drops the oldest beyond a limit."""

    def __init__(self, server: str, *, speaks: bool) -> None:
        self.url = (server if "://" in server else "http://" + server).rstrip("/") + "/api/v1/steps"
        self.headers = {"Content-Type": "application/x-ndjson"}
        if token := os.environ.get("GPUTALLY_TOKEN", "").strip():
            self.headers["Authorization"] = "Bearer " + token
        self.speaks, self.size = speaks, 0
        self.backlog: collections.deque[bytes] = collections.deque()
        self.lock = threading.Lock()

    def add(self, text: bytes) -> None:
        with self.lock:
            self.backlog.append(text)
            self.size += len(text)
            while self.size > MAX_BACKLOG:
                self.size -= len(self.backlog.popleft())

    def flush(self) -> None:
        while self.backlog:
            body = b""
            with self.lock:
                while self.backlog and len(body) < MAX_POST:
                    body += self.backlog.popleft()
                self.size -= len(body)
            if not self.post(body, 10):
                with self.lock:
                    self.backlog.appendleft(body)
                    self.size += len(body)
                return

    def post(self, body: bytes, timeout: float) -> bool:
        """Returns whether there is no point in sending it again."""
        try:
            with urllib.request.urlopen(urllib.request.Request(self.url, body, self.headers), timeout=timeout):
                return True
        except Exception as error:
            if self.speaks:
                _state.warn(f"steps do not reach the server, and training goes on: {error}")
            return isinstance(error, urllib.error.HTTPError) and 400 <= error.code < 500 and error.code != 429
