"""Finding the server, repository and token. Nothing here makes a request."""

import time

import pytest

from pipeline.errors import UsageError
from pipeline.release.stores.destination import open_store
from pipeline.release.stores.github.address import Address, find_address
from pipeline.release.stores.github.failures import http_error
from pipeline.site.write import switching_site
from tests.support.command import git
from tests.support.releases import QUIET


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "sesame\n")


@pytest.mark.parametrize(
    ("host", "origin", "api"),
    [
        ("", "https://github.com/acme/my.lib.git", "https://api.github.com"),
        ("github.com", "git@github.com:acme/my.lib", "https://api.github.com"),
        ("", "ssh://git@ssh.github.com:443/acme/my.lib.git", "https://api.github.com"),
        (
            "git.example.org",
            "git@git.example.org:acme/my.lib.git",
            "https://git.example.org/api/v3",
        ),
        ("co.ghe.com", "https://me:pw@co.ghe.com/acme/my.lib/", "https://api.co.ghe.com"),
        ("https://x.example/api/v3/", "https://x.example/acme/my.lib", "https://x.example/api/v3"),
    ],
)
def test_the_repository_is_the_clones_origin(tmp_path, monkeypatch, host, origin, api):
    monkeypatch.setenv("GH_HOST", host)
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", origin)
    address = find_address("github", tmp_path)
    assert address == Address(api, "acme", "my.lib", "sesame")
    assert "sesame" not in repr(address)


def test_an_origin_on_another_server_is_not_taken(tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", "https://github.com.example.org/acme/lib")
    with pytest.raises(UsageError, match="no origin on"):
        find_address("github", tmp_path)


@pytest.mark.parametrize(
    "text", ["github:", "github:acme", "github:a/b/c", "github:a/..", "https://example.org/a/b", ""]
)
def test_a_destination_that_is_neither_is_refused(text):
    with pytest.raises(UsageError):
        open_store(text, switching_site, QUIET)


def test_a_mangled_token_is_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "Bearer sesame")
    with pytest.raises(UsageError) as caught:
        find_address("github:acme/lib", tmp_path)
    assert "sesame" not in caught.value.message


@pytest.mark.parametrize(
    ("status", "headers", "said", "wait"),
    [
        (429, {"retry-after": "7"}, "", 7),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1100"}, "", 101),
        (403, {}, "You have exceeded a secondary rate limit", 60),
        (403, {"x-ratelimit-remaining": "9"}, "Resource not accessible: sesame", None),
    ],
)
def test_a_rate_limit_is_told_from_a_refusal(monkeypatch, status, headers, said, wait):
    monkeypatch.setattr(time, "time", lambda: 1000)
    address = Address("http://127.0.0.1", "acme", "lib", "sesame")
    error = http_error(address, "list", status, headers, f'{{"message": "{said}"}}')
    assert (error.wait, error.is_temporary) == (wait, wait is not None)
    assert "sesame" not in error.message
