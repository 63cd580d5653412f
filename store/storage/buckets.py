"""Objects in a bucket, or on a web server."""

import copy
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar

from batchwell.store.cells import Buffer, Bytes
from batchwell.store.errors import ReadOnlyError
from batchwell.store.storage import retries
from batchwell.store.storage.address import Address, Clients
from batchwell.store.storage.base import Listed, Ranges, Storage
from batchwell.store.storage.binding import obstore
from batchwell.store.storage.cache import DiskCache
from batchwell.store.storage.coalescing import Request, coalesce
from batchwell.store.storage.retries import RequestError, Retries
from batchwell.store.storage.runtime import in_background, run_each
from batchwell.store.threads import ProcessLock

T = TypeVar("T")

CONCURRENT_READS = 16
SLOWEST_BYTES_PER_S = 20_000
PROBE = ".batchwell-probe"
"""An empty object, which shows whether the server refuses to create what exists."""

_lock = ProcessLock()


class RemoteStorage(Storage):
    """Made by `bw.remote`. A pickle of it holds any keys that were given in code or in its URL."""

    is_remote = True

    def __init__(self, address: Address, cache: DiskCache | None) -> None:
        self.location = address.location
        self._address, self._cache = address, cache
        self._by_process: dict[int, Clients] = {}
        self._retries = Retries(address.secrets)
        self._honours_conditions = False
        self._clients()  # A bad option is refused now.

    def __repr__(self) -> str:
        return f"remote({self.location!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_process": {}}

    def parent(self) -> tuple[Storage, str]:
        address, name = self._address.parent()
        return RemoteStorage(address, None), name

    def uncached(self) -> Storage:
        direct = copy.copy(self)
        direct._cache, direct._by_process = None, self._by_process
        return direct

    def forget(self, name: str) -> None:
        if self._cache:
            self._cache.forget(name)

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        try:
            return bytes(self._read(name, offset, size))
        except RequestError as error:
            # A web server that may not list its files says 403 of one that it lacks.
            hidden = self._address.is_web and error.kind == "PermissionDeniedError"
            if hidden or error.kind == "FileNotFoundError":
                return None
            raise

    def require(self, name: str, offset: int, size: int) -> bytes:
        return bytes(self._require(name, offset, size))

    def read_ranges(self, ranges: Ranges, out: Bytes) -> None:
        def fill(request: Request) -> None:
            data = self._require(ranges.names[request.object], request.offset, request.size)
            for start, size, at in request.parts:
                part = data[start : start + size]
                out.data[at : at + len(part)] = part
                if len(part) < size:
                    out[at + len(part) : at + size] = 0

        run_each(fill, coalesce(ranges), CONCURRENT_READS)

    def create(self, name: str, pieces: Sequence[Buffer]) -> bool:
        """True exactly when the object now holds these bytes."""
        self._check_conditions()
        data = b"".join(pieces)  # type: ignore[arg-type]

        def attempt() -> bool:
            try:
                self._put(name, data, mode="create")
            except Exception as error:
                failure = error
            else:
                return True
            # Our own put may have landed and lost its reply, and a race can end in any error,
            # even in "it exists" with no winner yet. Only the object itself tells.
            if (found := self.read(name)) is None:
                raise ConnectionError("other writers keep it busy") if _taken(failure) else failure
            return found == data

        return self._run("write", name, attempt)

    def write_hint(self, name: str, data: bytes) -> None:
        self._check_conditions()
        attributes = {"Cache-Control": "no-cache"}
        self._run("write", name, partial(self._put, name, data, attributes=attributes))

    def delete(self, name: str) -> None:
        self._check_writable()
        self.forget(name)
        try:
            self._run("delete", name, lambda: obstore().delete(self._clients().usual, name))
        except RequestError as error:
            if error.kind != "FileNotFoundError":
                raise

    def listing(self, prefix: str = "") -> Iterator[Listed]:
        self._check_writable()  # Only what changes a dataset lists it.
        pages, last = None, None

        def next_page() -> list[Any]:
            nonlocal pages
            stream, pages = pages, None  # After a failure, a new stream goes on from `last`.
            if stream is None:
                client = self._clients().usual
                stream = obstore().list(client, prefix or None, offset=last, chunk_size=1000)
            page: list[Any] = next(stream, [])
            pages = stream
            return page

        while page := self._run("list", prefix, next_page):
            last = page[-1]["path"]
            for item in page:
                if item["path"] not in ("", PROBE):  # A console marks a new folder with an object.
                    yield Listed(item["path"], item["size"], item["last_modified"].timestamp())

    def _require(self, name: str, offset: int, size: int) -> memoryview:
        try:
            return self._read(name, offset, size)
        except RequestError as error:
            if error.kind == "FileNotFoundError":
                raise self.missing(name) from None
            raise

    def _read(self, name: str, offset: int, size: int | None) -> memoryview:
        if self._cache and size and self._cache.takes(name):
            return self._cache.read(name, offset, size, partial(self._fetch, name))
        return self._fetch(name, offset, size)

    def _fetch(self, name: str, offset: int, size: int | None) -> memoryview:
        try:
            return self._run("read", name, partial(self._get, name, offset, size))
        except RequestError as error:
            if error.reason.startswith("416"):  # The range starts past the object's end.
                return memoryview(b"")
            raise

    def _get(self, name: str, offset: int, size: int | None) -> memoryview:
        client = self._clients().log if name.startswith("log/") else self._clients().usual
        wanted = {"offset": offset} if size is None else (offset, offset + max(size, 1))
        options = {"range": wanted} if offset or size is not None else None
        reply = obstore().get(client, name, options=options)
        start, stop = reply.range
        data = memoryview(reply.bytes())
        if len(data) != stop - start:
            raise ConnectionError("the reply was cut short")
        return data[:size]

    def _put(self, name: str, data: bytes, **options: object) -> None:
        """An upload shows no progress. So a long one goes on while the server answers others."""
        client = self._clients().uploads
        upload = in_background(partial(obstore().put, client, name, data, **options))
        deadline = time.monotonic() + len(data) / SLOWEST_BYTES_PER_S
        while not wait([upload], retries.STALL_S).done:
            if time.monotonic() > deadline:
                raise TimeoutError("the server does not answer")
            self.read(PROBE)
        upload.result()

    def _creates_probe(self) -> bool:
        try:
            self._put(PROBE, b"", mode="create")
        except Exception as error:
            if _taken(error):
                return False
            raise
        return True

    def _check_conditions(self) -> None:
        """Refuses a server on which two writers could both commit the same version."""
        self._check_writable()
        if self._honours_conditions:
            return
        if all(self._run("write to", "", self._creates_probe) for _ in range(2)):
            self.delete(PROBE)
            raise ReadOnlyError(
                f"The server of {self.location} ignores conditional creation, so one commit could "
                "overwrite another. Upgrade the server, or write elsewhere and copy the files."
            )
        self._honours_conditions = True

    def _check_writable(self) -> None:
        if self._address.is_web:
            raise ReadOnlyError(f"{self.location} is a web URL, which cannot be changed or listed.")

    def _run(self, verb: str, name: str, request: Callable[[], T]) -> T:
        return self._retries.run(f"{verb} {self.location}/{name}".rstrip("/"), request)

    def _clients(self) -> Clients:
        # A forked child leaves its parent's clients alone: their connections are shared.
        with _lock:
            if (process := os.getpid()) not in self._by_process:
                self._by_process[process] = self._address.connect()
            return self._by_process[process]


def _taken(error: Exception) -> bool:
    return type(error).__name__ in ("AlreadyExistsError", "PreconditionError")
