"""A loopback HTTP proxy that delays, breaks and counts requests.

In a thread:   with Proxy(port, delay_s=0.03) as proxy: ...     # set or read its fields at any time
As a process:  python proxy.py PORT --delay-s 0.03              # prints its URL; see `counts_at`
"""

import argparse
import json
import random
import socket
import threading
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass

FAULTS = ("throttle", "error", "reset", "cut", "lose")
"""A 503; a 500; a closed connection; half a reply; no reply to a request that was carried out."""

STATUSES = {"throttle": b"503 Slow Down", "error": b"500 Internal Server Error"}
CONDITIONS = (b"if-none-match:", b"x-goog-if-generation-match:")
# The signature covers the condition, so a stripped request is anonymous and needs a public bucket.
SIGNATURE = (b"authorization:",)


@dataclass
class Proxy:
    """Stands before the server on the loopback port `upstream`."""

    upstream: int
    delay_s: float = 0.0
    fail_share: float = 0.0
    """The share of requests that meet one of `FAULTS`."""
    seed: int = 0
    strip_conditions: bool = False
    bytes_per_s: float = 0.0
    """The speed of each body, in both directions. 0 is no limit."""
    hang: bool = False
    """Takes requests and never answers them."""

    def __post_init__(self):
        self._random, self._lock = random.Random(self.seed), threading.Lock()
        self._closed, self._clients, self._planned = threading.Event(), set(), []
        self.reset()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, name="proxy", daemon=True).start()

    def reset(self):
        """Clears `requests` (each a method and a target), `faults` and the bodies' byte counts."""
        self.requests, self.faults, self.bytes_down, self.bytes_up = [], 0, 0, 0

    def plan(self, fault, method, part=""):
        """The next request of that method, with `part` in its target, meets `fault`."""
        self._planned.append((fault, method, part))

    def close(self):
        """From now on, the server is gone."""
        self._closed.set()
        for end in [self._listener, *self._clients.copy()]:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self._clients.add(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        buffer = memoryview(bytearray(1 << 18))
        with suppress(OSError), client:
            while True:
                with socket.create_connection(("127.0.0.1", self.upstream)) as server:
                    for end in client, server:
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    while self._exchange(client, server, buffer):
                        pass
        self._clients.discard(client)

    def _exchange(self, client, server, buffer):
        """Passes on one request and its reply. False if the server may now hang up."""
        head = _read_head(client)
        method, target, _ = head[0].decode().split()
        if target == "/.counts":
            counts = {"requests": len(self.requests), "faults": self.faults}
            counts |= {"bytes_down": self.bytes_down, "bytes_up": self.bytes_up}
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(counts).encode())
            raise ConnectionError
        fault, size = self._note(method, target), _body_bytes(head) or 0
        if self._closed.wait(None if self.hang else self.delay_s) or fault == "reset":
            raise ConnectionError
        if fault in STATUSES:
            self._relay(client, None, size, buffer, "bytes_up")
            client.sendall(b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % STATUSES[fault])
            return True
        if self.strip_conditions:
            head = [line for line in head if not line.lower().startswith(CONDITIONS + SIGNATURE)]
        server.sendall(b"".join(head))
        self._relay(client, server, size, buffer, "bytes_up")
        return self._reply(client, server, buffer, method, fault)

    def _reply(self, client, server, buffer, method, fault):
        head = _read_head(server)
        size = 0 if method == "HEAD" or b" 204 " in head[0] else _body_bytes(head)
        if fault == "lose" or (fault == "cut" and not size):
            raise ConnectionError
        client.sendall(b"".join(head))
        if size is not None:
            self._relay(server, client, size // 2 if fault else size, buffer, "bytes_down")
            if fault:
                raise ConnectionError
            return b" 412 " not in head[0]  # MinIO hangs up after this one, without saying so.
        while True:  # A chunked reply, which is passed on as it is.
            client.sendall(line := _read_until(server, b"\r\n"))
            self._relay(server, client, int(line, 16) + 2, buffer, "bytes_down")
            if not int(line, 16):
                return True

    def _note(self, method, target):
        with self._lock:
            self.requests.append((method, target))
            fault = None
            if plans := [plan for plan in self._planned if plan[1] == method and plan[2] in target]:
                self._planned.remove(plans[0])
                fault = plans[0][0]
            elif self._random.random() < self.fail_share:
                fault = self._random.choice(FAULTS)
            self.faults += fault is not None
            return fault

    def _relay(self, source, sink, size, buffer, counter):
        step = int(self.bytes_per_s / 50) or len(buffer)
        while size:
            if not (count := source.recv_into(buffer[: min(size, step)])):
                raise ConnectionError
            with self._lock:
                vars(self)[counter] += count
            if sink:
                sink.sendall(buffer[:count])
            if self.bytes_per_s:
                time.sleep(count / self.bytes_per_s)
            size -= count


def _read_until(end, mark):
    data = b""
    while not data.endswith(mark):
        if not (seen := end.recv(4096, socket.MSG_PEEK)):
            raise ConnectionError
        at = (data + seen).find(mark)
        data += end.recv(len(seen) if at < 0 else at + len(mark) - len(data))
    return data


def _read_head(end):
    return _read_until(end, b"\r\n\r\n").splitlines(keepends=True)


def _body_bytes(head):
    sizes = (int(line[15:]) for line in head if line.lower().startswith(b"content-length:"))
    return next(sizes, None)


def counts_at(url):
    """The requests, faults, bytes_down and bytes_up so far, of a proxy in another process."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/.counts") as reply:
        return json.load(reply)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream", type=int)
    for option in "--delay-s", "--fail-share", "--bytes-per-s":
        parser.add_argument(option, type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--strip-conditions", action="store_true")
    print(Proxy(**vars(parser.parse_args())).url, flush=True)
    threading.Event().wait()
