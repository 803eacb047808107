"""The jobs that run the project's code: builds, their shards, and GPU tests. None can write."""

from collections.abc import Mapping, Sequence

from pipeline.plan.job import Job, Plan
from pipeline.workflow import steps
from pipeline.workflow.actions import pinned
from pipeline.workflow.paths import recipe_word
from pipeline.workflow.planning import READ_ONLY
from pipeline.workflow.runners import Group, is_cached, time_limit
from pipeline.workflow.steps import DIST, OUT, Block, expression, script
from pipeline.workflow.text import Inline
from pipeline.workflow.triggers import NOT_PULL_REQUEST

_LONGEST_STEP = 360
_MINUTES_TO_SAVE_THE_CACHE = 20
_CACHE = "~/.cache/cuda-wheel-pipeline"
# Left to itself, GitHub skips a job when anything upstream of it has failed.
_WHATEVER_FAILED = "!cancelled() && needs.plan.result == 'success'"


def build_job(plan: Plan, group: Group) -> Block:
    file, settings = plan.file, plan.recipe.workflow
    # A missing GPU should show now, and not after hours of compiling.
    legs = [
        {"id": job.id, "python": tuple(map(str, job.python)), "runner": job.runner}
        | ({"gpu": True} if job.gpu_runner == job.runner else {})
        for job in group.jobs
    ]
    work = _prepare(plan, group, gpu=any("gpu" in leg for leg in legs))
    if group.sharded:
        shards = {"pattern": "shard-*-of-${{ matrix.id }}", "path": "${{ runner.temp }}/shards"}
        work.append({"continue-on-error": True} | steps.download(file, shards))
    name = "Build, gate and test for Python ${{ join(matrix.python, ', ') }}"
    work.append(_build(plan, group, name, ' --from-shards "$RUNNER_TEMP/shards"' * group.sharded))
    if is_cached(plan, group):
        save = {
            "path": f"{_CACHE}/compile",
            "key": "${{ steps.compile-cache.outputs.cache-primary-key }}",
        }
        when = expression("always()", NOT_PULL_REQUEST, "steps.compile-cache.outcome == 'success'")
        work.append({"if": when, "uses": pinned(file, "actions/cache", "save"), "with": save})
    work.append(steps.upload(file, "wheels-${{ matrix.id }}", DIST))
    work += steps.own_steps(settings.steps.after_build)
    head: Block = {
        "name": "${{ matrix.id }}",
        "needs": Inline(["plan", group.shards_name]) if group.sharded else "plan",
        "if": _when(group, _WHATEVER_FAILED if group.sharded else None),
    }
    return head | _matrix_job(plan, legs, work, group.hosted, is_cached(plan, group))


def shards_job(plan: Plan, group: Group) -> Block:
    """The link job compiles whatever a shard did not deliver, so a shard may fail."""
    legs = [
        {"id": job.id, "shard": shard, "of": job.settings.shards, "runner": job.runner}
        for job in group.jobs
        for shard in range(1, job.settings.shards + 1)
    ]
    share: Block = {"JOB_SHARD": "${{ matrix.shard }}/${{ matrix.of }}"}
    name = "shard-${{ matrix.shard }}-of-${{ matrix.id }}"
    work = [
        *_prepare(plan, group),
        _build(plan, group, "Compile a share of the kernels", ' --shard "$JOB_SHARD"', share),
        {"if": expression("!cancelled()")}
        | steps.upload(plan.file, name, f"{DIST}/shards", days=3),
    ]
    head: Block = {
        "name": "${{ matrix.id }} shard ${{ matrix.shard }}",
        "needs": "plan",
        "if": _when(group),
        "continue-on-error": True,
    }
    return head | _matrix_job(plan, legs, work, group.hosted, is_cached(plan, group))


def gpu_test_job(plan: Plan, jobs: Sequence[Job], builds: Sequence[str]) -> Block:
    file = plan.file
    work: list[Block] = [
        steps.checkout(file, submodules=True),
        *steps.install(file),
        *steps.own_steps(plan.recipe.workflow.steps.before_gpu_test),
        {
            "name": "Check the machine",
            "run": f'pipeline doctor {recipe_word(file)} --job "$JOB_ID" --gpu-test',
        },
        steps.download(file, {"name": "wheels-${{ matrix.id }}", "path": DIST}),
        {
            "name": "Test the wheels on the GPU",
            "env": _secrets(plan) or None,
            "run": f'exec pipeline test {recipe_word(file)} --job "$JOB_ID" --gpu {OUT}',
        },
        # Only the records travel on, so this runner cannot change a wheel's bytes by accident.
        steps.upload(file, "tests-${{ matrix.id }}", f"{DIST}/**/*.build.json"),
    ]
    head: Block = {
        "name": "${{ matrix.id }} on a GPU",
        "needs": Inline(["plan", *builds]),
        "if": expression(_WHATEVER_FAILED, NOT_PULL_REQUEST, _chosen("linux-cuda")),
    }
    legs = [{"id": job.id, "runner": job.gpu_runner} for job in jobs]
    return head | _matrix_job(plan, legs, work, hosted=False, cached=False)


def _matrix_job(
    plan: Plan, legs: Sequence[Mapping[str, object]], work: list[Block], hosted: bool, cached: bool
) -> Block:
    ours = {"JOB_ID": "${{ matrix.id }}", "PIPELINE_CACHE_DIR": _CACHE if cached else None}
    if plan.recipe.source.git:
        ours["PIPELINE_SOURCE_COMMIT"] = "${{ needs.plan.outputs.source_commit }}"
    return {
        "strategy": {"fail-fast": False, "matrix": {"include": [Inline(leg) for leg in legs]}},
        "runs-on": "${{ matrix.runner }}",
        "timeout-minutes": time_limit(plan, hosted),
        "permissions": READ_ONLY,
        "env": plan.recipe.workflow.env | {name: text for name, text in ours.items() if text},
        "steps": work if hosted else steps.on_own_runner(work),
    }


def _prepare(plan: Plan, group: Group, gpu: bool = False) -> list[Block]:
    file = plan.file
    doctor = f'pipeline doctor {recipe_word(file)} --job "$JOB_ID"{_engine(plan, group)}'
    work: list[Block] = [
        # A version that comes from git's tags needs the history.
        steps.checkout(file, history=True, submodules=True),
        *steps.install(file),
        *steps.own_steps(plan.recipe.workflow.steps.before_build),
        {
            "name": "Check the machine",
            "env": {"GPU": "${{ matrix.gpu }}"} if gpu else None,
            "run": doctor + " ${GPU:+--gpu-test}" * gpu,
        },
    ]
    if is_cached(plan, group):
        earlier = f"compile/{plan.recipe.name}/${{{{ matrix.id }}}}/"
        restore = {
            "path": f"{_CACHE}/compile",
            "key": earlier + "${{ github.run_id }}.${{ github.run_attempt }}",
            "restore-keys": earlier,
        }
        action = pinned(file, "actions/cache", "restore")
        work.append({"id": "compile-cache", "uses": action, "with": restore})
    return work


def _build(plan: Plan, group: Group, name: str, flags: str, env: Block | None = None) -> Block:
    recipe, minutes = recipe_word(plan.file), time_limit(plan, group.hosted)
    # A job that hits its own limit saves nothing, so the step stops first.
    stops_early = is_cached(plan, group) and minutes <= _LONGEST_STEP
    release_date = {
        "RELEASE_DATE": "${{ needs.plan.outputs.date }}",
        "RELEASE_BUILD": "${{ needs.plan.outputs.build }}",
    }
    return {
        "name": name,
        "timeout-minutes": minutes - _MINUTES_TO_SAVE_THE_CACHE if stops_early else None,
        "env": release_date | (env or {}) | _secrets(plan),
        # With exec, a cancelled job's signal reaches the build, which then stops its container.
        "run": script(
            f'exec pipeline build {recipe} --job "$JOB_ID"{_engine(plan, group)} \\',
            f'  --date "$RELEASE_DATE" --build "$RELEASE_BUILD" {OUT}{flags}',
        ),
    }


def _secrets(plan: Plan) -> dict[str, str]:
    """Not for pull requests, which could otherwise write to a remote cache that releases read."""
    return {
        name: expression(NOT_PULL_REQUEST, f"secrets.{name} || ''")
        for name in plan.recipe.workflow.secrets
    }


def _when(group: Group, first: str | None = None) -> str:
    return expression(first, None if group.hosted else NOT_PULL_REQUEST, _chosen(group.flavor))


def _chosen(flavor: str) -> str:
    return f"contains(needs.plan.outputs.flavors, '{flavor}')"


def _engine(plan: Plan, group: Group) -> str:
    engine = plan.recipe.workflow.engine
    return "" if engine == "auto" or group.flavor == "macos" else f" --engine {engine}"
