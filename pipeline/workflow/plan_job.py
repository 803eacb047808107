"""Build the workflow's first job.

It decides the release's date, build number and commit, and checks that it can be published.
"""

from pipeline.plan.job import Plan
from pipeline.workflow import steps
from pipeline.workflow.expressions import (
    all_of,
    expression,
    may_keep_going,
    prerelease_condition,
    publish_condition,
    schedule_condition,
)
from pipeline.workflow.paths import quoted_recipe
from pipeline.workflow.runners import UBUNTU
from pipeline.workflow.steps import TOKEN_ENV, Block, script
from pipeline.workflow.triggers import flavor_list
from pipeline.workflow.yaml_writer import Commented


def plan_job(plan: Plan) -> Block:
    file = plan.file
    recipe = quoted_recipe(file)
    return {
        "if": _enabled_condition(plan),
        "runs-on": UBUNTU,
        "timeout-minutes": 15,
        "permissions": _permissions(plan),
        "env": _env(plan),
        "outputs": _outputs(plan),
        "steps": [
            steps.checkout(file, planned_commit=False, submodules=bool(plan.recipe.source.path)),
            *steps.install_tool(file),
            {
                "name": "Check that this workflow matches its recipe",
                "run": f"pipeline gen-matrix {recipe} --check",
            },
            {
                "name": "Fix the date, build number and commit",
                "id": "plan",
                "env": TOKEN_ENV | {"BUILD": "${{ inputs.build }}", "TAG": "${{ inputs.tag }}"},
                "run": _plan_script(plan),
            },
            {
                "name": "Check that the repository lets this run publish",
                "if": all_of(f"({publish_condition(plan.recipe.workflow)})", *_has_work(plan)),
                # A dry run needs none of the settings, so it only reports them.
                "continue-on-error": expression("inputs.dry-run || false"),
                "env": TOKEN_ENV | {"PIPELINE_PINS": "${{ steps.plan.outputs.pins }}"},
                "run": f"pipeline doctor {recipe} --to github",
            },
            *_published_wheels_steps(plan),
        ],
    }


def _published_wheels_steps(plan: Plan) -> list[Block]:
    """Return the steps that hand an addition's jobs the released wheels of the parts they need.

    The download needs the token, and no step on a self-hosted runner may have that.
    """
    if not plan.needed_ids:
        return []
    is_addition = all_of("steps.plan.outputs.tag", *_has_work(plan))
    download: Block = {
        "name": "Get the published wheels that this addition needs",
        "if": is_addition,
        "env": {
            **TOKEN_ENV,
            "TAG": "${{ steps.plan.outputs.tag }}",
            "JOBS": "${{ steps.plan.outputs.jobs }}",
            "PIPELINE_PINS": "${{ steps.plan.outputs.pins }}",
        },
        "run": script(
            'read -ra jobs <<< "$JOBS"',
            f'pipeline download {quoted_recipe(plan.file)} --from github --tag "$TAG" \\',
            f'  "${{jobs[@]/#/--job=}}" {steps.OUT_FLAG}',
        ),
    }
    upload = steps.upload(plan.file, steps.PUBLISHED_WHEELS, steps.DIST, may_be_empty=True)
    return [download, {"if": is_addition, **upload}]


def _env(plan: Plan) -> dict[str, str]:
    settings = plan.recipe.workflow
    env = {
        "FLAVORS": expression(f"inputs.flavors || '{flavor_list(plan)}'"),
        "PRERELEASE": expression(f"{prerelease_condition(settings)} || ''"),
        "MISSING": expression("inputs.missing || ''"),
    }
    if settings.back_fill:
        is_scheduled = schedule_condition(settings, settings.back_fill)
        env["MISSING"] = expression(f"inputs.missing || {is_scheduled} || ''")
        env["SKIP_FAILED"] = expression(f"{is_scheduled} || ''")
    publishes = f"({publish_condition(settings)})"
    if plan.recipe.release.pages:
        publishes += " && !inputs.index-only"
    # Other runs must not see the releases or PyPI, which would refuse their commit's version.
    if plan.recipe.release.by_version:
        env["PUBLISH"] = expression(f"{publishes} || ''")
    if plan.recipe.release.pypi:
        env["SKIP_PYPI"] = expression(f"!({publishes}) || ''")
    return env


def _plan_script(plan: Plan) -> str:
    store = "${PUBLISH:+--to=github}" if plan.recipe.release.by_version else "--to github"
    more_flags = '${MISSING:+--missing} ${TAG:+"--tag=$TAG"}'
    if plan.recipe.workflow.back_fill:
        more_flags += " ${SKIP_FAILED:+--skip-failed}"
    if plan.recipe.release.pypi:
        more_flags += " ${SKIP_PYPI:+--skip-pypi}"
    return script(
        steps.READ_FLAVORS,
        f"pipeline plan {quoted_recipe(plan.file)} {store} --github-output {steps.FLAVOR_FLAGS} \\",
        '  ${PRERELEASE:+--prerelease} ${BUILD:+"--build=$BUILD"} \\',
        f"  {more_flags}",
    )


def _enabled_condition(plan: Plan) -> str | None:
    """Return the job's `if`. When this job is skipped, so is every other."""
    variable = plan.recipe.workflow.enabled_by
    if variable is None:
        return None
    return expression(f"github.event_name == 'workflow_dispatch' || vars.{variable} == 'true'")


def _permissions(plan: Plan) -> Block:
    permissions: Block = {
        "contents": "read",
        "actions": Commented("read", "the environment's rules"),
    }
    if plan.recipe.release.pages:
        permissions["pages"] = Commented("read", "whether Pages is enabled")
    return permissions


def _outputs(plan: Plan) -> dict[str, str]:
    names = ["date", "build", "jobs", "matrices", "pins"]
    if plan.recipe.source.git:
        names.append("source_commit")
    outputs = {name: expression(f"steps.plan.outputs.{name}") for name in names}
    # This commit has the recipe. An addition takes only its source from the release's commit.
    outputs["commit"] = "${{ github.sha }}"
    outputs["prerelease"] = "${{ env.PRERELEASE }}"
    outputs["missing"] = "${{ env.MISSING }}"
    if plan.recipe.release.pypi:
        is_published = "steps.plan.outputs.published == 'true'"
        outputs["published_tag"] = all_of(is_published, "steps.plan.outputs.tag || ''")
    if may_keep_going(plan.recipe):
        outputs["keep_going"] = "yes" if plan.recipe.release.keep_going else "${{ env.MISSING }}"

    # An empty value skips every build.
    outputs["flavors"] = all_of(*_has_work(plan), "steps.plan.outputs.flavors || ''")
    return outputs


def _has_work(plan: Plan) -> list[str]:
    """List the conditions that are all true if the run has wheels to build."""
    conditions = ["steps.plan.outputs.published != 'true'", "steps.plan.outputs.jobs != ''"]
    if plan.recipe.release.pages:
        conditions.append("!inputs.index-only")
    if plan.recipe.workflow.nightly:
        conditions.append(
            "(github.event_name != 'schedule' || env.MISSING"
            " || steps.plan.outputs.changed == 'true')"
        )
    return conditions
