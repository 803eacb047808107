"""Test the function that runs `pipeline install`."""

import sys

import pytest

from pipeline.errors import PipelineError
from pipeline.install.command import InstallOptions, install
from tests.support.candidates import publish, release, wheel
from tests.support.releases import QUIET


def test_a_missing_version_is_answered_with_the_newest_versions_first(tmp_path):
    wheels = [wheel("cpu", version=f"1.{minor}") for minor in range(101)]
    site = publish(tmp_path, release("20261225", *wheels))
    options = InstallOptions("saxpy>=2", str(site), python=sys.executable, gpus=("none",))
    with pytest.raises(PipelineError, match="has no saxpy>=2") as raised:
        install(options, QUIET)
    assert raised.value.fix.startswith("choose from: 1.100+cpu, 1.99+cpu, 1.98+cpu, ")
