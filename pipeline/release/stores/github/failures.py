"""What GitHub's refusals mean, and which are worth trying again."""

import re
import time
from collections.abc import Mapping

from pipeline.errors import ReleaseError
from pipeline.release.stores.github.address import Address


class GitHubError(ReleaseError):
    """`status` is None where no reply came, and 0 where none will; `wait` marks a rate limit."""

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
    def passing(self) -> bool:
        return self.wait is not None or self.status is None or self.status >= 500


_RERUN = "run this again later; an unfinished release resumes, fastest with --skip-build"


def unreachable(address: Address, doing: str, cause: object) -> GitHubError:
    message = f"cannot {doing}: no answer from {address.host} ({cause})"
    if "CERTIFICATE_VERIFY_FAILED" in message:
        fix = "set SSL_CERT_FILE to a file that holds your server's authority"
        return GitHubError(message, fix, status=0)
    return GitHubError(message, _RERUN)


def refusal(
    address: Address, doing: str, status: int, headers: Mapping[str, str], text: str
) -> GitHubError:
    said = "; ".join(re.findall(r'"(?:message|code)" *: *"([^"]*)"', text[:4096]))
    if address.token:
        said = said.replace(address.token, "***")
    message = f"cannot {doing}: {address.host} answered {status}{said and f' ({said})'}"
    wait = _wait(headers, said, status)
    if wait is not None:
        fix = _RERUN if address.token else "set GH_TOKEN: the limit without a token is low"
    elif status == 401:
        fix = "set GH_TOKEN to a token that has not expired, or run gh auth login"
    elif status in (403, 404):
        fix = f"check the name {address.slug}, and that GH_TOKEN holds a token with access to it"
    else:
        fix = _RERUN
    return GitHubError(message, fix, status, wait)


def _wait(headers: Mapping[str, str], said: str, status: int) -> float | None:
    if status not in (403, 429, 503):
        return None
    after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if after.isdecimal():
        return float(after)
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    # GitHub asks for a minute where it names no time.
    return 60 if status == 429 or "rate limit" in said.lower() else None
