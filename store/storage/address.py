"""A URL and its options, turned into an obstore client."""

import base64
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from batchwell.store.errors import MissingExtraError, OptionError, StorageError
from batchwell.store.storage import aws, retries
from batchwell.store.storage.binding import obstore

SCHEMES = ("s3", "gs", "az", "http", "https")

_CLOUDS = {
    "s3": ("S3Store", "endpoint", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]),
    "gs": ("GCSStore", "base_url", ["GOOGLE_BASE_URL", "STORAGE_EMULATOR_HOST"]),
    "az": ("AzureStore", "endpoint", ["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"]),
}
"""Each one's class, its option for an endpoint, and the variables that give one."""
_SECRET_NAME = re.compile(r"(?i)key|secret|token|password")


class Clients(NamedTuple):
    usual: Any
    log: Any
    """Takes no answer from a cache on the way."""
    uploads: Any = None
    """Has no limit on a stall, since obstore would count a whole upload as one."""


class Address:
    """Where objects are, and how to get in. Only `location` may be shown."""

    def __init__(self, url: str, options: Mapping[str, str | bool]) -> None:
        scheme, _, rest = url.partition("://")
        self.scheme, self.options = scheme.lower(), dict(options)
        self.is_web = self.scheme not in _CLOUDS
        self._headers: dict[str, str] = {}
        self._query = ""
        if self.is_web:
            self._parse_web(url)
        else:
            self._parse_bucket(rest)

    def _parse_bucket(self, rest: str) -> None:
        self._bucket, _, path = rest.partition("/")
        if not re.fullmatch(r"[\w$][\w.-]*", self._bucket, re.ASCII) or "?" in path:
            raise OptionError(
                f"A bucket's URL is {self.scheme}://bucket/folder, with no keys and no query. "
                "Give credentials in the environment, or to bw.remote."
            )
        self._prefix = path.strip("/")
        self.location = f"{self.scheme}://{self._bucket}/{self._prefix}".rstrip("/")
        if self._prefix and {"", ".", ".."} & set(self._prefix.split("/")):
            raise OptionError(f"{self.location} has a folder whose name is empty, . or ..")

    def _parse_web(self, url: str) -> None:
        if not _is_web_url(url):
            raise OptionError(
                "A web URL is https://host/folder. In a password, write / ? and # as %2F %3F %23."
            )
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self.location = f"{self.scheme}://{host}{parts.path}".rstrip("/")
        self._query = parts.query and f"?{parts.query}"
        if login:
            pair = unquote(login if ":" in login else f"{login}:")
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        if self.options:
            raise OptionError(f"{next(iter(self.options))} goes with a bucket, not a web URL.")

    def parent(self) -> tuple["Address", str]:
        """The folder above, with the same way in; and this one's name in it."""
        above, _, name = self.location.rpartition("/")
        if above.endswith("/"):
            raise OptionError(f"There is no folder above {self.location}.")
        parent = Address(above, self.options)
        parent._headers, parent._query = self._headers, self._query
        return parent, unquote(name) if self.is_web else name

    def secrets(self) -> list[str]:
        """Values that a message must not show."""
        named = [*os.environ.items(), *self.options.items()]
        values = (str(value) for name, value in named if _SECRET_NAME.search(name))
        return [value for value in values if len(value) > 5]

    def connect(self) -> Clients:
        try:
            config = {} if self.is_web else self._config()
            # A whole transfer has no time limit, and a stall has.
            reads = {"read_timeout": timedelta(seconds=retries.STALL_S)}
            usual = self._client(config, {}, **reads)
            if self.is_web:
                return Clients(usual, self._client(config, {"Cache-Control": "no-cache"}, **reads))
            return Clients(usual, usual, self._client(config, {}))
        except (MissingExtraError, StorageError):
            raise
        except Exception as error:
            reason = retries.reason_for(error, self.secrets())
        raise OptionError(f"Cannot use {self.location}: {reason}.")

    def _client(self, config: Mapping[str, Any], headers: Mapping[str, str], **http: object) -> Any:
        http |= {"timeout": timedelta(days=1), "allow_http": self.scheme != "https"}
        http["default_headers"] = {**self._headers, **headers}
        settings = {"client_options": http, "retry_config": {"max_retries": 0}}
        if self.is_web:
            return obstore()._store.HTTPStore(self.location + self._query, **settings)
        store = getattr(obstore()._store, _CLOUDS[self.scheme][0])
        return store(self._bucket, prefix=self._prefix or None, **settings, **config)

    def _config(self) -> dict[str, Any]:
        _, endpoint_option, variables = _CLOUDS[self.scheme]
        config: dict[str, Any] = dict(self.options)
        endpoints = [config.pop("endpoint", None), *map(os.environ.get, variables)]
        if self.scheme == "s3":
            config = aws.profile_config(config) | {"disable_bulk_delete": True} | config
            config.pop("profile", None)
            endpoints.append(config.pop("endpoint", None))
            if os.environ.get(variables[0]):  # obstore would prefer it to an endpoint in code.
                endpoint_option = variables[0].lower()
        if endpoint := next(filter(None, endpoints), None):
            if not _is_web_url(endpoint):
                raise OptionError("an endpoint starts with http or https, and then names a host")
            # A forked or pickled copy reaches the same server, whatever its environment says.
            config[endpoint_option] = self.options["endpoint"] = endpoint.rstrip("/")
        return config


def _is_web_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and " " not in parts.netloc
