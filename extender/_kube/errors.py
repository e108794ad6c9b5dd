"""The one exception that a call to the API server raises."""

import msgspec

from extender._kube.resource import Resource


class ApiError(Exception):
    """`status` is the HTTP status, or 0 if no answer came."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def refused(self) -> bool:
        """Whether the request certainly changed nothing. After any other failure it may have."""
        return 400 <= self.status < 500 and self.status != 408


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct, rename="camel"):
    retry_after_seconds: int = 0
    causes: list[_Cause] = []


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _Details | None = None


def api_error(
    verb: str, resource: Resource, body: bytes, status: int = 0, retry_after: str = ""
) -> ApiError:
    """Build the error for a failed response, or for an ERROR event, which has no HTTP status."""
    try:
        answer = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:  # proxies and the rate limiter answer in plain text
        answer = _Status(message=body[:200].decode(errors="replace").strip())
    status = status or answer.code
    message = f"cannot {verb} {resource}: {status} {answer.message}".rstrip()
    details = answer.details or _Details()
    if status == 403 and _Cause("NamespaceTerminating") not in details.causes:
        message += f"; grant the RBAC verb '{verb}' on the resource '{resource}'"
    if status == 404 and verb in ("list", "watch"):
        message += f"; install the CustomResourceDefinition or API service for {resource}"
        message += f" in {resource.api_version}"
    hinted = details.retry_after_seconds
    return ApiError(message, status, float(retry_after) if retry_after.isdecimal() else hinted)
