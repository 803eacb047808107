"""Keeping the user's tokens away from a project's code."""

import os
import re
from collections.abc import Iterable

from pipeline.doctor.redact import SECRET_NAME
from pipeline.plan.job import Plan

# With these a step could change the later steps of its workflow, or talk to GitHub as the job.
_RUNNER = re.compile(r"ACTIONS_\w+|GITHUB_(ENV|PATH|OUTPUT|STATE|STEP_SUMMARY)|GIT_CONFIG_\w+")
# These would let another environment or another build's settings leak in.
_FOREIGN = re.compile(r"PYTHON(PATH|HOME)|VIRTUAL_ENV|UV_(SYSTEM_)?PYTHON|(CIBW|SCCACHE)_\w+")


def without_secrets(passed: Iterable[str]) -> dict[str, str]:
    """This process's variables as hooks, builds and tests get them."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in passed
        or not (
            SECRET_NAME.search(name.upper()) or _RUNNER.fullmatch(name) or _FOREIGN.fullmatch(name)
        )
    }


def withheld_as_secrets(plan: Plan) -> list[str]:
    """The variables that some job does not get, only because of their names."""
    secrets = set()
    for name, value in os.environ.items():
        never_passed = _RUNNER.fullmatch(name) or _FOREIGN.fullmatch(name)
        if value and SECRET_NAME.search(name.upper()) and not never_passed:
            secrets.add(name)
    withheld = set()
    for job in plan.jobs:
        withheld |= secrets - {*job.settings.pass_env, *job.settings.env}
    return sorted(withheld)
