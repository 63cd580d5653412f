"""Listening on loopback."""

import errno
import os
import socket
from types import FrameType

from batchwell.store.errors import MissingExtraError, OptionError
from batchwell.viewer.catalog import Catalog

try:
    import uvicorn

    from batchwell.viewer.app import application
except ModuleNotFoundError as error:
    raise MissingExtraError.of("view") from error

HOST = "127.0.0.1"


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Nothing is written, so nothing is lost. A clean exit would wait for any scan to end.
        os._exit(0)


class Viewer:
    """It takes connections at `url` from the start, and answers them while `run` runs."""

    def __init__(self, catalog: Catalog, port: int) -> None:
        try:
            self._socket = socket.create_server((HOST, port))
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else "is not open to you"
            raise OptionError(
                f"Port {port} {cause}. Give another with --port, or 0 for any."
            ) from error
        # asyncio sets this only on sockets that it made. Without it, each reply waits 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{HOST}:{self._socket.getsockname()[1]}/"
        config = uvicorn.Config(
            application(catalog),
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        self._server = _Server(config)

    def run(self) -> None:
        """Serves until `stop`. On the main thread, Ctrl-C ends the process at once."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
