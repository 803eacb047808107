"""Build the workflow's first job, which decides the release's date, build number and commit."""

from pipeline.plan.job import Plan
from pipeline.workflow import steps
from pipeline.workflow.expressions import all_of, expression, prerelease_condition
from pipeline.workflow.paths import quoted_recipe
from pipeline.workflow.runners import UBUNTU
from pipeline.workflow.steps import READ_ONLY, Block, script
from pipeline.workflow.triggers import flavor_list


def plan_job(plan: Plan) -> Block:
    file = plan.file
    recipe = quoted_recipe(file)
    return {
        "runs-on": UBUNTU,
        "timeout-minutes": 15,
        "permissions": READ_ONLY,
        "env": {
            "FLAVORS": expression(f"inputs.flavors || '{flavor_list(plan)}'"),
            "PRERELEASE": expression(f"{prerelease_condition(plan.recipe.workflow)} || ''"),
        },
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
                "env": {"GH_TOKEN": "${{ github.token }}", "BUILD": "${{ inputs.build }}"},
                "run": script(
                    steps.READ_FLAVORS,
                    f"pipeline plan {recipe} --to github --github-output {steps.FLAVOR_FLAGS} \\",
                    '  ${PRERELEASE:+--prerelease} ${BUILD:+"--build=$BUILD"}',
                ),
            },
        ],
    }


def _outputs(plan: Plan) -> dict[str, str]:
    names = ["date", "build", "commit"]
    if plan.recipe.source.git:
        names.append("source_commit")
    outputs = {name: expression(f"steps.plan.outputs.{name}") for name in names}
    outputs["prerelease"] = "${{ env.PRERELEASE }}"

    # `flavors` is empty unless all of these are true. An empty value skips every build.
    conditions = ["steps.plan.outputs.published != 'true'"]
    if plan.recipe.release.pages:
        conditions.append("!inputs.index-only")
    if plan.recipe.workflow.nightly:
        conditions.append(
            "(github.event_name != 'schedule' || steps.plan.outputs.changed == 'true')"
        )
    outputs["flavors"] = all_of(*conditions, "env.FLAVORS || ''")
    return outputs
