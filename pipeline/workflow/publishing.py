"""The one job that can write. It runs on GitHub's machine, and runs none of the project's code."""

from collections.abc import Sequence

from pipeline.plan.job import Plan
from pipeline.workflow import steps
from pipeline.workflow.actions import pinned
from pipeline.workflow.paths import recipe_word
from pipeline.workflow.planning import ANY_FLAVOR
from pipeline.workflow.runners import UBUNTU
from pipeline.workflow.steps import DIST, OUT, Block, expression, script
from pipeline.workflow.text import Inline, Remarked
from pipeline.workflow.triggers import publishes

_TOKEN = {"GH_TOKEN": "${{ github.token }}"}
_SWITCHES = "${PRERELEASE:+--prerelease} ${ACCEPT_LOSS:+--accept-loss}"
_FOR_REAL = "!inputs.dry-run"


def publish_job(plan: Plan, needs: Sequence[str]) -> Block:
    file, release, settings = plan.file, plan.recipe.release, plan.recipe.workflow
    # A run that only deploys the index has no flavors.
    releasing = "env.FLAVORS" if release.pages else None
    artifacts = ["wheels-*", *["tests-*"] * ("gpu-test" in needs)]
    work = [
        steps.checkout(file, history=True),
        *steps.install(file),
        # In this order, so that the records of the GPU tests replace those of the builds.
        *(
            _when(releasing)
            | steps.download(file, {"pattern": pattern, "merge-multiple": True, "path": DIST})
            for pattern in artifacts
        ),
        *_release_steps(plan, releasing),
        *(_pypi_steps(plan, releasing) if release.pypi else ()),
        *(_pages_steps(plan) if release.pages else ()),
    ]
    signs = release.attest or release.pages or release.pypi
    return {
        "needs": Inline(needs),
        # The flavors that were not asked for are skipped, and that must not stop the release.
        "if": expression(
            "!cancelled()",
            "!contains(needs.*.result, 'failure')",
            "!contains(needs.*.result, 'cancelled')",
            f"({publishes(settings)})",
            f"({ANY_FLAVOR} || inputs.index-only)" if release.pages else ANY_FLAVOR,
        ),
        "runs-on": UBUNTU,
        "timeout-minutes": 120,
        "environment": settings.environment,
        "permissions": {
            "contents": Remarked("write", "the release and its tag"),
            "id-token": Remarked("write", "proves which workflow this is") if signs else None,
            "attestations": Remarked("write", "the attestation") if release.attest else None,
            "pages": Remarked("write", "the index") if release.pages else None,
        },
        "env": {
            "FLAVORS": "${{ needs.plan.outputs.flavors }}",
            "PRERELEASE": "${{ needs.plan.outputs.prerelease }}",
            "ACCEPT_LOSS": "${{ inputs.accept-loss || '' }}",
            "DRY_RUN": "${{ inputs.dry-run || '' }}",
        },
        "steps": work,
    }


def _when(*conditions: str | None) -> Block:
    return {"if": expression(*conditions)} if any(conditions) else {}


def _release_steps(plan: Plan, releasing: str | None) -> list[Block]:
    recipe = recipe_word(plan.file)

    def command(flags: str) -> str:
        return script(
            steps.READ_FLAVORS,
            f"pipeline release {recipe} --to github --skip-build {OUT} -y \\",
            f"  {steps.FLAVOR_FLAGS} {_SWITCHES} \\",
            f"  {flags}",
        )

    work: list[Block] = []
    env, flags = _TOKEN, "${DRY_RUN:+--dry-run}"
    if plan.recipe.release.attest:
        # Signed first: a published release cannot gain a file.
        work += [
            {"name": "Check the release, and write its documents"}
            | _when(releasing, _FOR_REAL)
            | {"env": _TOKEN, "run": command('--stage "$RUNNER_TEMP/stage"')},
            {"id": "attest"}
            | _when(releasing, _FOR_REAL)
            | {
                "uses": pinned(plan.file, "actions/attest"),
                "with": {"subject-checksums": "${{ runner.temp }}/stage/SHA256SUMS"},
            },
        ]
        env = _TOKEN | {"BUNDLE": "${{ steps.attest.outputs.bundle-path }}"}
        flags += ' --attestation "$BUNDLE"'
    return [
        *work,
        {"name": "Publish the release"} | _when(releasing) | {"env": env, "run": command(flags)},
        {"name": "Delete old prereleases"}
        | _when(releasing, _FOR_REAL, "env.PRERELEASE")
        | {"env": _TOKEN, "run": f"pipeline prune {recipe} --from github -y"},
    ]


def _pypi_steps(plan: Plan, releasing: str | None) -> list[Block]:
    when = _when(releasing, _FOR_REAL, "!env.PRERELEASE")
    # The action runs in a container that sees the workspace alone, and takes one flat folder.
    gather = script(
        "mkdir pypi-upload",
        """find "$RUNNER_TEMP/dist" -name '*.whl' -exec cp -t pypi-upload {} +""",
    )
    return [
        {"name": "Gather the wheels for PyPI"} | when | {"run": gather},
        when
        | {
            "uses": pinned(plan.file, "pypa/gh-action-pypi-publish"),
            "with": {"packages-dir": "pypi-upload", "skip-existing": True},
        },
    ]


def _pages_steps(plan: Plan) -> list[Block]:
    when = _when(_FOR_REAL)
    index = f'pipeline index {recipe_word(plan.file)} --from github --out "$RUNNER_TEMP/site"'
    # The deployment refuses a name that an earlier attempt has used too.
    name = "site-${{ github.run_attempt }}"
    return [
        {"name": "Write the index"} | when | {"env": _TOKEN, "run": index},
        when
        | {
            "uses": pinned(plan.file, "actions/upload-pages-artifact"),
            "with": {"name": name, "path": "${{ runner.temp }}/site"},
        },
        when | {"uses": pinned(plan.file, "actions/deploy-pages"), "with": {"artifact_name": name}},
    ]
