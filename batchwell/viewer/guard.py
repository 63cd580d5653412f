"""Keeps other sites out. Any page that the user has open can send requests to loopback."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since an SSH tunnel may change it.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def guarded(app: ASGIApp) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        refusal = _refusal(scope["path"], Headers(scope=scope))
        await (PlainTextResponse(refusal, 403) if refusal else app)(
            scope, receive, send_with_headers
        )

    return guard


def _refusal(path: str, headers: Headers) -> str | None:
    # A site can point its own name at 127.0.0.1, and so become the same origin.
    if not _LOOPBACK.fullmatch(host := headers.get("host", "")):
        return "The viewer answers only as 127.0.0.1 or localhost."
    if path == "/" and headers.get("sec-fetch-dest") == "document":
        return None  # A link from elsewhere may open the page, which itself holds no data.
    is_ours = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    if not is_ours or headers.get("origin", f"http://{host}") != f"http://{host}":
        return "The viewer refuses requests from other sites."
    return None
