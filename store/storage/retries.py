"""Which failed requests are tried again, for how long, and what may be said of them."""

import itertools
import math
import random
import re
import time
from collections.abc import Callable, Collection
from typing import TypeVar

from batchwell.store.errors import Error, StorageError
from batchwell.store.storage.runtime import interruptibly

T = TypeVar("T")

STALL_S = 10.0
"""A request that makes no progress for this long has failed."""
PATIENCE_S = 20.0
"""A request is tried again for this long after its first failure, and at least twice."""
REST_S = 2.0
"""Once a request has given up, others fail at once for this long. Clean-up then takes no time."""

_TRANSIENT = re.compile(r"408|429|50[0234]|52\d|400 .*RequestTimeout")
_ADVICE = {
    r"^40[13] ": "Check the credentials, and that they may list the bucket as well as read it.",
    r"^501 ": "To be written to, a server must support conditional creation.",
    r"(?i)redirect|AuthorizationHeaderMalformed": "Check the bucket's region (AWS_REGION).",
    r"Range request not supported": "Use a server that honours the Range header.",
    r"(?i)certificate": "If the server has a private authority, name it in SSL_CERT_FILE.",
}
_METADATA = re.compile(r"/latest/api/token|/computeMetadata/|/metadata/identity/")


class RequestError(StorageError):
    """A request failed, and trying again did not or would not help."""

    kind = ""
    """The name of obstore's exception. A forked child has other classes of the same names."""
    reason = ""

    @classmethod
    def of(cls, action: str, reason: str, kind: str = "") -> "RequestError":
        error = cls(f"Cannot {action}: {reason}")
        error.reason, error.kind = reason, kind
        return error


class Retries:
    """Runs the requests of one storage."""

    def __init__(self, secrets: Callable[[], Collection[str]]) -> None:
        self._secrets = secrets
        self._gave_up = -math.inf, ""

    def run(self, action: str, request: Callable[[], T]) -> T:
        """The result of `request`. `action` is what an error says could not be done."""
        when, why = self._gave_up
        if 0 <= time.time() - when < REST_S:
            raise RequestError.of(action, why)
        deadline = math.inf
        for attempt in itertools.count(1):
            try:
                return interruptibly(request)
            except RequestError as inner:  # A write reads, too.
                raise RequestError.of(action, inner.reason, inner.kind) from None
            except Error:
                raise
            except Exception as error:
                # It goes no further, not even as a context: it quotes signed URLs and replies.
                kind, reason = type(error).__name__, reason_for(error, self._secrets())
            advice = next((text for sign, text in _ADVICE.items() if re.search(sign, reason)), "")
            if advice or not _is_transient(kind, reason):
                raise RequestError.of(action, f"{reason}. {advice}".strip(), kind)
            deadline = min(deadline, time.monotonic() + PATIENCE_S)
            if attempt > 2 and time.monotonic() >= deadline:
                break
            # Not the global generator, whose state belongs to the user's program.
            time.sleep(
                random.SystemRandom().uniform(0.5, 1) * min(2**attempt / 100, PATIENCE_S / 8)
            )
        why = f"{reason}, after {attempt} tries. Check the endpoint, the server and the network."
        self._gave_up = time.time(), why
        raise RequestError.of(action, why)


def _is_transient(kind: str, reason: str) -> bool:
    if re.match(r"\d{3} ", reason):
        return bool(_TRANSIENT.match(reason))
    return kind in ("GenericError", "TimeoutError", "ConnectionError")


def reason_for(error: Exception, secrets: Collection[str]) -> str:
    """Why obstore failed, in a few words that hold no secret."""
    text, _, debug = str(error).partition("\n\nDebug source:")
    if _METADATA.search(text):
        return "no credentials are set, and the machine's own cloud gave none"
    if status := re.search(r"status code: (\d{3} [\w ]*)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return status[1].strip() + (f" ({code[1]})" if code else "")
    if "HttpError" in debug:
        if "kind: Timeout" in debug or "TimedOut" in debug:
            return "the server does not answer"
        cause = re.search(r'message: "([^"]+)"|(dns error)|(InvalidCertificate)', debug)
        return cause[cause.lastindex or 0] if cause else "the connection broke"
    for secret in secrets:
        text = text.replace(secret, "***")
    return re.sub(r"\w+://\S+", "its URL", text.partition("\n")[0]).rstrip(".")
