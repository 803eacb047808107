"""Build the workflow jobs that run the project's code: builds, shards and GPU tests.

None of these jobs has permission to write to the repository.
"""

from collections.abc import Sequence

from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job, Plan
from pipeline.workflow import steps
from pipeline.workflow.actions import pinned_action
from pipeline.workflow.expressions import (
    KEEPS_GOING,
    NOT_PULL_REQUEST,
    all_of,
    expression,
    may_keep_going,
)
from pipeline.workflow.matrices import (
    GPU_TEST,
    builds_on_gpu_runner,
    has_planned_matrices,
    make_matrices,
)
from pipeline.workflow.paths import quoted_recipe
from pipeline.workflow.runners import JobGroup, needed_groups, timeout_minutes, uses_actions_cache
from pipeline.workflow.steps import DIST, OUT_FLAG, READ_ONLY, Block, script
from pipeline.workflow.yaml_writer import Inline

_MAX_STEP_MINUTES = 360
_MINUTES_TO_SAVE_THE_CACHE = 20
_CACHE_DIR = "~/.cache/cuda-wheel-pipeline"
# A job that has other parts' wheels uploads only its own. `*` keeps the artifact's folders.
_OWN_FOLDER = DIST + "/*/${{ matrix.id }}"
# By default, GitHub skips a job if any job that it depends on has failed.
_EVEN_AFTER_FAILURES = "!cancelled() && needs.plan.result == 'success'"
_IS_PLANNED = "contains(format(' {0} ', needs.plan.outputs.jobs), format(' {0} ', matrix.id))"


def build_job(plan: Plan, group: JobGroup) -> Block:
    """Return the job that builds, gates and tests the group's wheels."""
    file = plan.file
    cached = uses_actions_cache(plan, group)
    job_steps = _setup_steps(plan, group, check_gpu=any(map(builds_on_gpu_runner, group.jobs)))

    flags = ""
    if group.sharded:
        shards = {"pattern": "shard-*-of-${{ matrix.id }}", "path": "${{ runner.temp }}/shards"}
        job_steps.append({"continue-on-error": True, **steps.download(file, shards)})
        flags = ' --from-shards "$RUNNER_TEMP/shards"'
    flags += _keep_going_flag(plan)
    name = "Build, gate and test for Python ${{ join(matrix.python, ', ') }}"
    job_steps.append(_build_step(plan, group, name, flags))
    if cached:
        job_steps.append(_save_cache_step(plan))
    needs = [needed.name for needed in needed_groups(plan, group.jobs)]
    wheels = f"{_OWN_FOLDER}/*" if needs else DIST
    job_steps.append(_upload_results(plan, "wheels-${{ matrix.id }}", wheels))
    job_steps += steps.from_recipe(plan.recipe.workflow.steps.after_build)

    conditions = [*_group_conditions(group), _has_entries(group.name)]
    if group.sharded:
        needs.append(group.shards_name)
    if needs:
        conditions.insert(0, _EVEN_AFTER_FAILURES)
    return {
        "name": "${{ matrix.id }}",
        "needs": Inline(["plan", *needs]) if needs else "plan",
        "if": all_of(*conditions),
        **_matrix_job(plan, group.name, job_steps, hosted=group.hosted, cached=cached),
    }


def shards_job(plan: Plan, group: JobGroup) -> Block:
    """Return the job that compiles the group's shards.

    A shard is allowed to fail, because the build job compiles whatever is missing.
    """
    env: Block = {"JOB_SHARD": "${{ matrix.shard }}/${{ matrix.of }}"}
    artifact = "shard-${{ matrix.shard }}-of-${{ matrix.id }}"
    upload = steps.upload(plan.file, artifact, f"{DIST}/shards", days=3)
    job_steps = [
        *_setup_steps(plan, group),
        _build_step(plan, group, "Compile a share of the kernels", ' --shard "$JOB_SHARD"', env),
        {"if": expression("!cancelled()"), **upload},
    ]
    cached = uses_actions_cache(plan, group)
    needs = [needed.name for needed in needed_groups(plan, group.jobs)]
    conditions = [*_group_conditions(group), _has_entries(group.shards_name)]
    if needs:
        conditions.insert(0, _EVEN_AFTER_FAILURES)
    return {
        "name": "${{ matrix.id }} shard ${{ matrix.shard }}",
        "needs": Inline(["plan", *needs]) if needs else "plan",
        "if": all_of(*conditions),
        "continue-on-error": True,
        **_matrix_job(plan, group.shards_name, job_steps, hosted=group.hosted, cached=cached),
    }


def gpu_test_job(plan: Plan, jobs: Sequence[Job], build_job_names: Sequence[str]) -> Block:
    """Return the job that runs `gpu-test` on the wheels of `jobs`."""
    file = plan.file
    recipe = quoted_recipe(file)
    # Only a test that needs the torch of an image runs in a container.
    in_container = any(job.uses_image_torch for job in jobs)
    flags = _engine_flag(plan, Flavor.LINUX_CUDA) if in_container else ""
    flags += _keep_going_flag(plan)
    get_needed_wheels = _needed_wheels_steps(plan, jobs)
    records = f"{_OWN_FOLDER}/*.json" if get_needed_wheels else f"{DIST}/**/*.json"
    job_steps: list[Block] = [
        # The tests of an addition come from an earlier commit.
        steps.checkout(file, history=True, submodules=True),
        *steps.install_tool(file),
        *steps.from_recipe(plan.recipe.workflow.steps.before_gpu_test),
        {
            "name": "Check the machine",
            "run": f'pipeline doctor {recipe} --job "$JOB_ID" --gpu-test',
        },
        steps.download(file, {"name": "wheels-${{ matrix.id }}", "path": DIST}),
        *get_needed_wheels,
        {
            "name": "Test the wheels on the GPU",
            "env": _secrets_env(plan) or None,
            "run": f'exec pipeline test {recipe} --job "$JOB_ID"{flags} --gpu {OUT_FLAG}',
        },
        # Upload only the build records, so that this runner cannot change a wheel by accident.
        _upload_results(plan, "tests-${{ matrix.id }}", records),
    ]
    conditions = (NOT_PULL_REQUEST, _flavor_condition(Flavor.LINUX_CUDA), _has_entries(GPU_TEST))
    return {
        "name": "${{ matrix.id }} on a GPU",
        "needs": Inline(["plan", *build_job_names]),
        "if": all_of(_EVEN_AFTER_FAILURES, *conditions),
        **_matrix_job(plan, GPU_TEST, job_steps, hosted=False, cached=False),
    }


def _matrix_job(
    plan: Plan, name: str, job_steps: list[Block], *, hosted: bool, cached: bool
) -> Block:
    """Return the keys that the build, shard and GPU test jobs have in common."""
    env = plan.recipe.workflow.env | {
        "JOB_ID": "${{ matrix.id }}",
        "PIPELINE_PINS": "${{ needs.plan.outputs.pins }}",
    }
    if may_keep_going(plan.recipe):
        env["PIPELINE_KEEP_GOING"] = expression(KEEPS_GOING)
    if cached:
        env["PIPELINE_CACHE_DIR"] = _CACHE_DIR
    if plan.recipe.source.git:
        env["PIPELINE_SOURCE_COMMIT"] = "${{ needs.plan.outputs.source_commit }}"
    entries: object
    if has_planned_matrices(plan):
        entries = expression(f"fromJSON(needs.plan.outputs.matrices)['{name}']")
    else:
        # A job's `if` cannot read its matrix. So in an addition, the other entries skip each step.
        entries = [Inline(entry) for entry in make_matrices(plan)[name]]
        env["PIPELINE_PLANNED"] = expression(f"{_IS_PLANNED} || ''")
        job_steps = [steps.only_if(step, "env.PIPELINE_PLANNED") for step in job_steps]
    return {
        "strategy": {"fail-fast": False, "matrix": {"include": entries}},
        "runs-on": "${{ matrix.runner }}",
        "timeout-minutes": timeout_minutes(plan, hosted),
        "permissions": READ_ONLY,
        "env": env,
        "steps": job_steps if hosted else steps.with_clean_workspace(job_steps),
    }


def _has_entries(name: str) -> str:
    return f"contains(needs.plan.outputs.matrices, '\"{name}\":')"


def _keep_going_flag(plan: Plan) -> str:
    return " ${PIPELINE_KEEP_GOING:+--keep-going}" if may_keep_going(plan.recipe) else ""


def _upload_results(plan: Plan, name: str, path: str) -> Block:
    """A run that keeps going also needs the note that a failed job leaves."""
    step = steps.upload(plan.file, name, path)
    if may_keep_going(plan.recipe):
        return {"if": expression("success() || (failure() && env.PIPELINE_KEEP_GOING)"), **step}
    return step


def _setup_steps(plan: Plan, group: JobGroup, check_gpu: bool = False) -> list[Block]:
    """Return the steps that come before the compile, in a build or a shard."""
    file = plan.file
    engine = _engine_flag(plan, group.flavor)
    doctor = f'pipeline doctor {quoted_recipe(file)} --job "$JOB_ID"{engine}'
    if check_gpu:
        doctor += " ${GPU:+--gpu-test}"
    setup: list[Block] = [
        # A project that takes its version from git tags needs the history.
        steps.checkout(file, history=True, submodules=True),
        *steps.install_tool(file),
        *steps.from_recipe(plan.recipe.workflow.steps.before_build),
        {
            "name": "Check the machine",
            "env": {"GPU": "${{ matrix.gpu }}"} if check_gpu else None,
            "run": doctor,
        },
        *_needed_wheels_steps(plan, group.jobs),
    ]
    if uses_actions_cache(plan, group):
        setup.append(_restore_cache_step(plan))
    return setup


def _needed_wheels_steps(plan: Plan, jobs: Sequence[Job]) -> list[Block]:
    """Return the steps that get the other parts' wheels: this run's, and any that are published."""
    parts = dict.fromkeys(group.part for group in needed_groups(plan, jobs))
    if not parts:
        return []
    # Unlike a name, a pattern may match no artifact.
    patterns = [*(f"wheels-*-{part}" for part in parts), steps.PUBLISHED_WHEELS]
    return [
        steps.download(plan.file, {"pattern": pattern, "merge-multiple": True, "path": DIST})
        for pattern in patterns
    ]


def _restore_cache_step(plan: Plan) -> Block:
    key_prefix = f"compile/{plan.recipe.name}/{expression('matrix.id')}/"
    return {
        "id": "compile-cache",
        "uses": pinned_action(plan.file, "actions/cache", "restore"),
        "with": {
            "path": f"{_CACHE_DIR}/compile",
            "key": key_prefix + "${{ github.run_id }}.${{ github.run_attempt }}",
            "restore-keys": key_prefix,
        },
    }


def _save_cache_step(plan: Plan) -> Block:
    return {
        "if": all_of("always()", NOT_PULL_REQUEST, "steps.compile-cache.outcome == 'success'"),
        "uses": pinned_action(plan.file, "actions/cache", "save"),
        "with": {
            "path": f"{_CACHE_DIR}/compile",
            "key": "${{ steps.compile-cache.outputs.cache-primary-key }}",
        },
    }


def _build_step(
    plan: Plan, group: JobGroup, name: str, flags: str, extra_env: Block | None = None
) -> Block:
    """Return the step that runs `pipeline build`. `flags` is empty or starts with a space."""
    # A job that reaches its time limit cannot save the cache, so stop this step before that.
    job_minutes = timeout_minutes(plan, group.hosted)
    step_minutes = None
    if uses_actions_cache(plan, group) and job_minutes <= _MAX_STEP_MINUTES:
        step_minutes = job_minutes - _MINUTES_TO_SAVE_THE_CACHE

    recipe = quoted_recipe(plan.file)
    return {
        "name": name,
        "timeout-minutes": step_minutes,
        "env": {
            "RELEASE_DATE": "${{ needs.plan.outputs.date }}",
            "RELEASE_BUILD": "${{ needs.plan.outputs.build }}",
            **(extra_env or {}),
            **_secrets_env(plan),
        },
        # With exec, a cancelled job's signal reaches the build, which then stops its container.
        "run": script(
            f'exec pipeline build {recipe} --job "$JOB_ID"{_engine_flag(plan, group.flavor)} \\',
            f'  --date "$RELEASE_DATE" --build "$RELEASE_BUILD" {OUT_FLAG}{flags}',
        ),
    }


def _secrets_env(plan: Plan) -> dict[str, str]:
    """Return a variable for each of the recipe's secrets.

    They are empty in a pull request. Otherwise it could write to a remote cache that releases read.
    """
    return {
        name: all_of(NOT_PULL_REQUEST, f"secrets.{name} || ''")
        for name in plan.recipe.workflow.secrets
    }


def _group_conditions(group: JobGroup) -> list[str]:
    """List the conditions for running the group. Pull requests never use self-hosted runners."""
    if group.hosted:
        return [_flavor_condition(group.flavor)]
    return [NOT_PULL_REQUEST, _flavor_condition(group.flavor)]


def _flavor_condition(flavor: Flavor) -> str:
    return f"contains(needs.plan.outputs.flavors, '{flavor}')"


def _engine_flag(plan: Plan, flavor: Flavor) -> str:
    engine = plan.recipe.workflow.engine
    if engine == "auto" or flavor is Flavor.MACOS:
        return ""
    return f" --engine {engine}"
