"""Keep the user's tokens out of the environment in which a project's code runs."""

import os
import re
from collections.abc import Collection

from pipeline.doctor.redact import SECRET_NAME
from pipeline.plan.job import Plan

# With these, a step could change the later steps of its workflow, or call GitHub as the job.
_RUNNER_VARIABLES = re.compile(
    r"ACTIONS_\w+|GITHUB_(ENV|PATH|OUTPUT|STATE|STEP_SUMMARY)|GIT_CONFIG_\w+"
)
# These would bring in another Python environment, or the settings of another build.
_OTHER_BUILD_VARIABLES = re.compile(
    r"PYTHON(PATH|HOME)|VIRTUAL_ENV|UV_(SYSTEM_)?PYTHON|(CIBW|SCCACHE)_\w+"
)


def without_secrets(pass_env: Collection[str]) -> dict[str, str]:
    """Return the variables for hooks, builds and tests. Those in `pass_env` are always kept."""
    env = {}
    for name, value in os.environ.items():
        withheld = _looks_like_secret(name) or _is_tool_setting(name)
        if name in pass_env or not withheld:
            env[name] = value
    return env


def withheld_as_secrets(plan: Plan) -> list[str]:
    """List the variables that some job does not get, only because they are named like secrets."""
    secrets = set()
    for name, value in os.environ.items():
        if value and _looks_like_secret(name) and not _is_tool_setting(name):
            secrets.add(name)
    withheld = set()
    for job in plan.jobs:
        withheld |= secrets - {*job.settings.pass_env, *job.settings.env}
    return sorted(withheld)


def _looks_like_secret(name: str) -> bool:
    return bool(SECRET_NAME.search(name.upper()))


def _is_tool_setting(name: str) -> bool:
    return bool(_RUNNER_VARIABLES.fullmatch(name) or _OTHER_BUILD_VARIABLES.fullmatch(name))
