"""What no workflow can do, and what one can do but probably should not."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from pipeline.plan.job import Plan
from pipeline.workflow.actions import check_pins
from pipeline.workflow.runners import groups, is_cached, is_hosted
from pipeline.workflow.tool import check_tool, tool_warning

MAX_JOBS = 256
_FOR_THE_COMPILE_CACHE = ("SCCACHE_", "AWS_")
_OUR_VARIABLES = ("JOB_ID", "JOB_SHARD", "RELEASE_DATE", "RELEASE_BUILD", "PIPELINE_TOOL")


def check_plan(plan: Plan) -> None:
    check_tool(plan.file)
    check_pins(plan.file)
    _check_size(plan)
    _check_labels(plan)
    _check_names(plan)
    _check_filters(plan)


def _check_size(plan: Plan) -> None:
    limit = f"GitHub runs at most {MAX_JOBS} in a matrix"
    if len(plan.jobs) > MAX_JOBS:
        fix = "exclude some, or split the recipe in two"
        raise plan.file.error(["flavors"], f"{len(plan.jobs)} jobs, and {limit}", fix)
    for group in groups(plan):
        shards = sum(job.settings.shards for job in group.jobs)
        if shards > MAX_JOBS:
            where = ["flavors", group.flavor]
            raise plan.file.error(where, f"{shards} shards, and {limit}", "lower shards")


def _check_labels(plan: Plan) -> None:
    for job in plan.jobs:
        for label in job.runner + (job.gpu_runner or ()):
            if "${{" in label or not label.strip():
                message = f"{label!r} is no runner's label"
                fix = "write the labels themselves, so that self-hosted runners can be told apart"
                raise plan.file.error(["flavors", job.flavor], message, fix)


def _check_names(plan: Plan) -> None:
    settings = plan.recipe.workflow
    taken = {*_OUR_VARIABLES, "PIPELINE_TOOL_BACKEND"}
    if any(is_cached(plan, group) for group in groups(plan)):
        taken.add("PIPELINE_CACHE_DIR")
    for field, names in (("env", settings.env), ("secrets", settings.secrets)):
        for name in names:
            if name.upper() in taken:
                message = f"the workflow already sets {name}"
                fix = "use another name, or set it on the runner itself"
                raise plan.file.error(["workflow", field, name], message, fix)
            taken.add(name.upper())


def _check_filters(plan: Plan) -> None:
    settings = plan.recipe.workflow
    for field, patterns in (("branches", settings.branches), ("tags", settings.tags)):
        if patterns and all(pattern.startswith("!") for pattern in patterns):
            message = "this leaves some out, but takes nothing"
            raise plan.file.error(["workflow", field], message, 'put "**" first')


def warnings(plan: Plan) -> Iterator[str]:
    path = plan.file.path
    if doubt := tool_warning(plan.file):
        yield doubt
    tested = [job for job in plan.jobs if job.settings.gpu_test]
    if untested := [job.id for job in tested if not job.gpu_runner]:
        yield (
            f"{path}: no runner has a GPU for the gpu-test of {', '.join(untested)}, "
            "so their wheels are released as untested; name one in gpu-runner"
        )
    if no_gpu := [job.id for job in tested if job.gpu_runner and is_hosted(job.gpu_runner)]:
        yield (
            f"{path}: the gpu-test of {', '.join(no_gpu)} will fail, because GitHub's standard "
            "runners have no GPU; name another in gpu-runner"
        )
    if any(job.uses_installed_torch and is_hosted(job.runner) for job in plan.jobs):
        yield f"{path}: GitHub's runners have no installed torch; name its versions in torch"
    source = PurePosixPath(plan.recipe.source.path or "")
    if source.is_absolute() or source.parts[:1] == ("..",):
        yield f"{path}: a runner has no {source}, which is outside the repository"
    passed = {name for job in plan.jobs for name in job.settings.pass_env}
    for name in plan.recipe.workflow.secrets:
        if name not in passed and not name.startswith(_FOR_THE_COMPILE_CACHE):
            yield f"{path}: the secret {name} may be kept from the build; add it to pass-env"
