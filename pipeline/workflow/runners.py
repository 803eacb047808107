"""Tell GitHub's runners from self-hosted ones, and group the jobs that can share a matrix."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job, Plan

UBUNTU = "ubuntu-24.04"
_MAX_HOSTED_MINUTES = 360
_HOSTED_LABEL = re.compile(r"(ubuntu|macos)-(latest|slim|[0-9.]+)(-arm|-intel|-large|-xlarge)?")


def is_hosted(labels: Sequence[str]) -> bool:
    """Return whether the labels name one of GitHub's standard runners.

    Any other runner may keep its files between jobs, even if it has no `self-hosted` label.
    """
    return len(labels) == 1 and bool(_HOSTED_LABEL.fullmatch(labels[0]))


def timeout_minutes(plan: Plan, hosted: bool) -> int:
    minutes = plan.recipe.workflow.timeout_minutes
    return min(minutes, _MAX_HOSTED_MINUTES) if hosted else minutes


@dataclass(frozen=True)
class JobGroup:
    """Jobs of the plan that run as the matrix of one GitHub job.

    A GitHub job's `if` cannot read its matrix, so they must agree on the first four fields.
    """

    part: str | None
    flavor: Flavor
    hosted: bool
    sharded: bool
    jobs: tuple[Job, ...]

    @property
    def name(self) -> str:
        """The name of the GitHub job that builds the wheels."""
        return f"{self._base_name}-link" if self.sharded else self._base_name

    @property
    def shards_name(self) -> str:
        """The name of the GitHub job that compiles the shards."""
        return f"{self._base_name}-shards"

    @property
    def has_gpu_test(self) -> bool:
        return any(job.gpu_runner for job in self.jobs)

    @property
    def _base_name(self) -> str:
        name = f"{self.part}-{self.flavor}" if self.part else str(self.flavor)
        return name if self.hosted else f"{name}-self-hosted"


def group_jobs(plan: Plan) -> list[JobGroup]:
    jobs_by_kind: dict[tuple[str | None, Flavor, bool, bool], list[Job]] = {}
    for job in plan.jobs:
        kind = (job.part, job.flavor, is_hosted(job.runner), job.settings.shards > 1)
        jobs_by_kind.setdefault(kind, []).append(job)
    return [JobGroup(*kind, tuple(jobs)) for kind, jobs in jobs_by_kind.items()]


def needed_groups(plan: Plan, jobs: Sequence[Job]) -> list[JobGroup]:
    """List the groups that build the wheels that these jobs need."""
    needed_ids = {needed for job in jobs for needed in job.needs}
    parts = {job.part for job in plan.all_jobs if job.id in needed_ids}
    # A flavor is needed as a whole, because the jobs for a range of torch change from run to run.
    flavors = {job.flavor for job in plan.all_jobs if job.id in needed_ids}
    return [group for group in group_jobs(plan) if group.part in parts and group.flavor in flavors]


def uses_actions_cache(plan: Plan, group: JobGroup) -> bool:
    """Return whether the group saves and restores its compile cache with `actions/cache`."""
    choice = plan.recipe.workflow.cache
    return choice == "all" or (choice == "hosted" and group.hosted)
