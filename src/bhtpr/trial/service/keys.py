"""Who may call what. A path is closed unless it is listed as open."""

import base64
import binascii
import hmac
import os
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException

from bhtpr.errors import InputError

API_KEY, MONITOR_KEY = "BHTPR_API_KEY", "BHTPR_MONITOR_KEY"
DOCS_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")
OPEN_PATHS = frozenset({"/health", "/docs", "/openapi.json", *(f"/docs/{name}" for name in DOCS_FILES)})
# The monitoring key opens these alone, as they name no participant.
MONITORING_PATHS = frozenset({"/", "/report", "/v1/status"})
HOW_TO_MAKE_ONE = 'python -c "import secrets; print(secrets.token_urlsafe())"'


@dataclass(frozen=True)
class Keys:
    api: str = field(repr=False)
    monitor: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not self.api:
            raise InputError(
                f"The service has no default key. Set {API_KEY} to one made by: {HOW_TO_MAKE_ONE}"
            )
        if self.monitor == self.api:
            raise InputError(f"{MONITOR_KEY} is read-only, so it must differ from {API_KEY}.")
        for name, key in ((API_KEY, self.api), (MONITOR_KEY, self.monitor)):
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{name} must be printable ASCII, to fit a header. Try: {HOW_TO_MAKE_ONE}")

    @classmethod
    def from_environment(cls) -> Keys:
        return cls(os.environ.get(API_KEY, "").strip(), os.environ.get(MONITOR_KEY, "").strip())

    def admit(self, method: str, path: str, authorization: bytes) -> None:
        """Raise 401 or 403 unless this Authorization header allows the request."""
        reading = method in ("GET", "HEAD") and path in MONITORING_PATHS
        if path in OPEN_PATHS:
            return
        key = _key_in(authorization, reading)
        if hmac.compare_digest(key, self.api.encode()):
            return
        if self.monitor and hmac.compare_digest(key, self.monitor.encode()):
            if reading:
                return
            raise HTTPException(403, "The monitoring key only reads pages that name no participant.")
        challenge = 'Basic realm="Any user name, and the monitoring key as password"' if reading else "Bearer"
        raise HTTPException(401, "Send a key, as Authorization: Bearer KEY.", {"WWW-Authenticate": challenge})


def _key_in(authorization: bytes, reading: bool) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    # A browser repeats a Basic password by itself, even for another site's form, so it can only ever read.
    if reading and scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except binascii.Error:
            return b""
    return b""
