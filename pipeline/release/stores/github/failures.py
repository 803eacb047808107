"""Turn a failed GitHub request into an error that says what to do, and whether to retry."""

import re
import time
from collections.abc import Mapping

from pipeline.errors import ReleaseError
from pipeline.release.stores.github.address import Address

_RUN_AGAIN = "run this again later; an unfinished release resumes, and --skip-build saves the build"


class GitHubError(ReleaseError):
    """A request to GitHub failed.

    `status` is the reply's HTTP status. It is None if no reply came, and 0 if a retry would get no
    reply either. `wait` is set only for a rate limit, and is the number of seconds to wait.
    """

    def __init__(
        self,
        message: str,
        fix: str | None = None,
        status: int | None = None,
        wait: float | None = None,
    ) -> None:
        super().__init__(message, fix)
        self.status = status
        self.wait = wait

    @property
    def is_temporary(self) -> bool:
        """Whether the same request may succeed later."""
        return self.wait is not None or self.status is None or self.status >= 500


def connection_error(address: Address, action: str, cause: object) -> GitHubError:
    """Return the error for a request that got no reply. `action` completes "cannot ..."."""
    message = f"cannot {action}: no answer from {address.host} ({cause})"
    if "CERTIFICATE_VERIFY_FAILED" in message:
        fix = "set SSL_CERT_FILE to a file that has your server's CA certificate"
        return GitHubError(message, fix, status=0)
    return GitHubError(message, _RUN_AGAIN)


def http_error(
    address: Address, action: str, status: int, headers: Mapping[str, str], text: str
) -> GitHubError:
    """Return the error for a reply with an error status. `action` completes "cannot ..."."""
    details = "; ".join(re.findall(r'"(?:message|code)" *: *"([^"]*)"', text[:4096]))
    if address.token:
        details = details.replace(address.token, "***")
    message = f"cannot {action}: {address.host} answered {status}"
    if details:
        message += f" ({details})"

    wait = _rate_limit_wait(status, headers, details)
    if wait is not None:
        fix = _RUN_AGAIN if address.token else "set GH_TOKEN; the rate limit is low without a token"
    elif status == 401:
        fix = "set GH_TOKEN to a token that has not expired, or run gh auth login"
    elif status in (403, 404):
        fix = f"check the name {address.slug}, and that the token in GH_TOKEN has access to it"
    else:
        fix = _RUN_AGAIN
    return GitHubError(message, fix, status, wait)


def _rate_limit_wait(status: int, headers: Mapping[str, str], details: str) -> float | None:
    """Return the number of seconds to wait, or None if the reply is not a rate limit."""
    if status not in (403, 429, 503):
        return None
    retry_after = headers.get("retry-after", "")
    if retry_after.isdecimal():
        return float(retry_after)
    reset_time = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset_time.isdecimal():
        return max(int(reset_time) - time.time(), 0) + 1
    if status == 429 or "rate limit" in details.lower():
        return 60  # GitHub asks clients to wait a minute when the reply gives no time.
    return None
