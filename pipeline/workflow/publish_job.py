"""Build the job that publishes the release.

It can write, so it runs on GitHub's runner, and runs none of the project's code.
"""

from collections.abc import Sequence

from pipeline.plan.job import Plan
from pipeline.workflow import steps
from pipeline.workflow.actions import pinned_action
from pipeline.workflow.expressions import (
    HAS_FLAVORS,
    KEEPS_GOING,
    NOT_DRY_RUN,
    all_of,
    expression,
    may_keep_going,
    publish_condition,
)
from pipeline.workflow.paths import quoted_recipe
from pipeline.workflow.pypi_steps import pypi_steps
from pipeline.workflow.runners import UBUNTU
from pipeline.workflow.steps import DIST, OUT_FLAG, TOKEN_ENV, Block, script
from pipeline.workflow.yaml_writer import Commented, Inline

_OPTIONAL_FLAGS = "${PRERELEASE:+--prerelease} ${ACCEPT_LOSS:+--accept-loss}"


def publish_job(plan: Plan, needs: Sequence[str]) -> Block:
    """Return the publish job, which waits for the jobs that `needs` names."""
    file = plan.file
    release = plan.recipe.release
    job_steps = [
        steps.checkout(file, history=True),
        *steps.install_tool(file),
        _download_step(plan, "wheels-*"),
    ]
    if "gpu-test" in needs:
        # These come second, so that the GPU tests' build records replace those from the builds.
        job_steps.append(_download_step(plan, "tests-*"))
    if release.attest:
        # Sign before publishing, because no file can be added to a published release.
        job_steps += _attest_steps(plan)
    job_steps += [_publish_step(plan), _delete_hold_step(plan), _prune_step(plan)]
    if release.pypi:
        job_steps += pypi_steps(plan, "steps.release.outputs.tag")

    return {
        "needs": Inline(needs),
        # Flavors that were not requested are skipped, and that must not stop the release.
        "if": all_of(
            "!cancelled()",
            "needs.plan.result == 'success'",
            *_nothing_failed(plan),
            f"({publish_condition(plan.recipe.workflow)})",
            HAS_FLAVORS,
        ),
        "runs-on": UBUNTU,
        "timeout-minutes": 120,
        "environment": plan.recipe.workflow.environment,
        "permissions": _permissions(plan),
        "env": {
            "FLAVORS": "${{ needs.plan.outputs.flavors }}",
            "PRERELEASE": "${{ needs.plan.outputs.prerelease }}",
            "ACCEPT_LOSS": "${{ inputs.accept-loss || '' }}",
            "DRY_RUN": "${{ inputs.dry-run || '' }}",
            "KEEP_GOING": expression(KEEPS_GOING) if may_keep_going(plan.recipe) else None,
            "PIPELINE_PINS": "${{ needs.plan.outputs.pins }}",
        },
        "steps": job_steps,
    }


def _nothing_failed(plan: Plan) -> list[str]:
    """List the conditions on the jobs that come first."""
    conditions = ["!contains(needs.*.result, 'failure')", "!contains(needs.*.result, 'cancelled')"]
    if not may_keep_going(plan.recipe):
        return conditions
    # Only builds and GPU tests may fail.
    required = [f"needs.{name}.result == 'success'" for name in plan.recipe.workflow.jobs]
    return [f"({KEEPS_GOING} || ({' && '.join(conditions)}))", *required]


def _permissions(plan: Plan) -> dict[str, Commented]:
    release = plan.recipe.release
    permissions = {"contents": Commented("write", "the release and its tag")}
    if release.attest or release.pypi:
        permissions["id-token"] = Commented("write", "proves which workflow this is")
    if release.attest:
        permissions["attestations"] = Commented("write", "the attestation")
    return permissions


def _download_step(plan: Plan, pattern: str) -> Block:
    inputs = {"pattern": pattern, "merge-multiple": True, "path": DIST}
    return steps.download(plan.file, inputs)


def _release_script(plan: Plan, flags: str) -> str:
    if may_keep_going(plan.recipe):
        flags += " ${KEEP_GOING:+--keep-going}"
    return script(
        steps.READ_FLAVORS,
        f"pipeline release {quoted_recipe(plan.file)} --to github --skip-build {OUT_FLAG} -y \\",
        f"  {steps.FLAVOR_FLAGS} {_OPTIONAL_FLAGS} \\",
        f"  {flags}",
    )


def _attest_steps(plan: Plan) -> list[Block]:
    condition = all_of(NOT_DRY_RUN)
    return [
        {
            "name": "Check the release, and write its documents",
            "if": condition,
            "env": TOKEN_ENV,
            "run": _release_script(plan, '--stage "$RUNNER_TEMP/stage"'),
        },
        {
            "id": "attest",
            "if": condition,
            "uses": pinned_action(plan.file, "actions/attest"),
            "with": {"subject-checksums": "${{ runner.temp }}/stage/SHA256SUMS"},
        },
    ]


def _publish_step(plan: Plan) -> Block:
    env = dict(TOKEN_ENV)
    flags = "${DRY_RUN:+--dry-run}"
    if plan.recipe.release.attest:
        env["BUNDLE"] = "${{ steps.attest.outputs.bundle-path }}"
        flags += ' --attestation "$BUNDLE"'
    if plan.recipe.release.pypi:
        flags += " --github-output"
    return {
        "name": "Publish the release",
        "id": "release" if plan.recipe.release.pypi else None,
        "env": env,
        "run": _release_script(plan, flags),
    }


def _delete_hold_step(plan: Plan) -> Block:
    return {
        "name": "Delete the temporary branch",
        "if": all_of(NOT_DRY_RUN),
        "env": TOKEN_ENV,
        "run": f"pipeline hold {quoted_recipe(plan.file)} --delete",
    }


def _prune_step(plan: Plan) -> Block:
    return {
        "name": "Delete old prereleases",
        "if": all_of(NOT_DRY_RUN, "env.PRERELEASE"),
        "env": TOKEN_ENV,
        "run": f"pipeline prune {quoted_recipe(plan.file)} --from github -y",
    }
