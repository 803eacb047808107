"""Which runners are GitHub's own, and which of a plan's jobs can share a matrix."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.plan.job import Job, Plan

UBUNTU = "ubuntu-24.04"
_HOSTED_MINUTES = 360
_STANDARD = re.compile(r"(ubuntu|macos)-(latest|slim|[0-9.]+)(-arm|-intel|-large|-xlarge)?")


def is_hosted(labels: Sequence[str]) -> bool:
    """Any other label may be a machine that keeps its files, with or without `self-hosted`."""
    return len(labels) == 1 and bool(_STANDARD.fullmatch(labels[0]))


@dataclass(frozen=True)
class Group:
    """One job of the workflow. Its `if` cannot see its matrix, so the legs must agree on these."""

    flavor: str
    hosted: bool
    sharded: bool
    jobs: tuple[Job, ...]

    @property
    def name(self) -> str:
        return self.flavor + "-self-hosted" * (not self.hosted) + "-link" * self.sharded

    @property
    def shards_name(self) -> str:
        return f"{self.name.removesuffix('-link')}-shards"


def groups(plan: Plan) -> list[Group]:
    alike: dict[tuple[str, bool, bool], list[Job]] = {}
    for job in plan.jobs:
        kind = (job.flavor, is_hosted(job.runner), job.settings.shards > 1)
        alike.setdefault(kind, []).append(job)
    return [Group(*kind, tuple(jobs)) for kind, jobs in alike.items()]


def is_cached(plan: Plan, group: Group) -> bool:
    """Whether the group's compile cache goes through `actions/cache`."""
    choice = plan.recipe.workflow.cache
    return choice == "all" or (choice == "hosted" and group.hosted)


def time_limit(plan: Plan, hosted: bool) -> int:
    minutes = plan.recipe.workflow.timeout_minutes
    return min(minutes, _HOSTED_MINUTES) if hosted else minutes
