"""Asking a speech server: timeouts, bounded retries, a size cap, and messages without secrets."""

from __future__ import annotations

import functools
import os
import re
import time
from typing import TYPE_CHECKING, Annotated, Any, ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import Field, field_validator

from speech_assets.audio.synthesis.base import Engine, failed
from speech_assets.errors import SpeechAssetsError
from speech_assets.settings import PRIVATE

if TYPE_CHECKING:
    import httpx
    import tenacity

MAX_RESPONSE_BYTES = 64 * 2**20
FIRST_WAIT_S = 1.0
MAX_WAIT_S = 60.0
REJECTS_THE_TEXT = frozenset({400, 413, 422})
_QUOTED_CHARACTERS = 200


class _Transient(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, cause: str, retry_after_s: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s


@functools.cache
def _client(pid: int) -> httpx.Client:
    """One pool of connections a process: a forked worker must not share its parent's sockets."""
    import httpx

    return httpx.Client(limits=httpx.Limits(max_connections=None, max_keepalive_connections=None))


def _wait_s(attempt: tenacity.RetryCallState) -> float:
    asked_s = getattr(attempt.outcome and attempt.outcome.exception(), "retry_after_s", None)
    return min(FIRST_WAIT_S * 2 ** (attempt.attempt_number - 1) if asked_s is None else asked_s, MAX_WAIT_S)


class Server(Engine):
    """A synthesizer that is reached over HTTP."""

    broken_reply_hint: ClassVar[str] = ""
    """What to tell someone whose server starts a reply and does not finish it."""

    url: Annotated[str, PRIVATE] = Field(repr=False)
    """Where the server listens."""
    api_key_env: Annotated[str | None, PRIVATE] = Field(None, repr=False)
    """The environment variable that holds a bearer token. Without it, none is sent."""
    concurrency: Annotated[int, PRIVATE] = Field(4, ge=1, le=256)
    """Requests in flight at once."""
    timeout_s: Annotated[float, PRIVATE] = Field(120, gt=0, allow_inf_nan=False)
    """How long one attempt may take."""
    retries: Annotated[int, PRIVATE] = Field(4, ge=0, le=20)
    """Further attempts after a timeout, a lost connection, or HTTP 408, 429 or 5xx."""

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        import httpx

        try:
            parsed = httpx.URL(url.strip())
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise ValueError("must be an address such as http://127.0.0.1:8000")
        return url.strip()

    def prepare(self) -> None:
        self._api_key()

    def _api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        # People paste the key itself here, so it is quoted only if it looks like a variable's name.
        name = self.api_key_env if re.fullmatch("[A-Z][A-Z0-9_]*", self.api_key_env) else "that it names"
        key = os.environ.get(self.api_key_env, "").strip()
        if not key:
            raise SpeechAssetsError(f"api_key_env: the environment variable {name} is not set.")
        if not (key.isascii() and key.isprintable()):
            raise SpeechAssetsError(f"api_key_env: the variable {name} holds characters that no key has.")
        return key

    def _error(self, what: str) -> SpeechAssetsError:
        parts = urlsplit(self.url)
        return SpeechAssetsError(
            f"The speech server at {parts.scheme}://{parts.netloc.rpartition('@')[2]} {what}"
        )

    def _quote(self, said: bytes | str) -> str:
        """The start of a reply or an error, on one line. Servers echo the credentials that they refuse."""
        text = said.decode(errors="replace") if isinstance(said, bytes) else said
        parts = urlsplit(self.url)
        secrets = [self._api_key(), unquote(parts.password or ""), *dict(parse_qsl(parts.query)).values()]
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return repr(" ".join(text[:_QUOTED_CHARACTERS].split()))

    def _post(self, path: str, **content: Any) -> tuple[bytes, str]:
        """The body and media type of the reply to a POST to `path`, which replaces the path of `url`."""
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=tenacity.stop_after_attempt(self.retries + 1),
            wait=_wait_s,
            reraise=True,
        )
        try:
            return retrying(self._attempt, path, content)
        except _Transient as last:
            attempts = f"{self.retries + 1} attempts" if self.retries else "1 attempt"
            raise self._error(f"failed after {attempts}: {last}") from None

    def _attempt(self, path: str, content: dict[str, Any]) -> tuple[bytes, str]:
        import httpx

        url, key = httpx.URL(self.url), self._api_key()
        deadline = time.monotonic() + self.timeout_s
        body, response = bytearray(), None
        try:
            with _client(os.getpid()).stream(
                "POST",
                url.copy_with(path=path, userinfo=b""),  # httpx logs the URL
                auth=(url.username, url.password) if url.userinfo else None,
                headers={"Authorization": f"Bearer {key}"} if key else None,
                timeout=self.timeout_s,
                **content,
            ) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise self._error(f"sent more than {MAX_RESPONSE_BYTES // 2**20} MiB for one text.")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("the reply trickles")
        except httpx.TimeoutException:
            raise _Transient(f"no whole reply in {self.timeout_s:g} s (timeout_s).") from None
        except httpx.RequestError as error:
            if response is None:
                raise _Transient(f"it cannot be reached ({self._quote(str(error))}).") from None
            raise _Transient(f"its reply broke off. {self.broken_reply_hint}".strip()) from None
        if not response.is_success:
            raise self._refusal(response, bytes(body))
        return bytes(body), response.headers.get("Content-Type", "")

    def _refusal(self, response: httpx.Response, body: bytes) -> Exception:
        status = response.status_code
        said = f"HTTP {status}, {self._quote(body)}"
        if status in REJECTS_THE_TEXT:
            return failed(f"The synthesizer rejected the text: {said}.")
        if status in (408, 429) or response.is_server_error:
            after = response.headers.get("Retry-After", "")
            return _Transient(f"{said}.", float(after) if after.isdecimal() else None)
        if status in (401, 403):  # such a reply may quote part of the key
            return self._error(f"refused access (HTTP {status}). Check api_key_env.")
        return self._error(f"answered {response.url.path} with {said}. Check url.")
