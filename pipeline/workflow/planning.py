"""The first job, which fixes what the run releases, and the recipe's jobs that must pass."""

from pipeline.plan.job import Plan
from pipeline.recipe.workflow import RequiredJob
from pipeline.workflow import steps
from pipeline.workflow.paths import recipe_word
from pipeline.workflow.runners import UBUNTU, is_hosted, time_limit
from pipeline.workflow.steps import Block, expression, script
from pipeline.workflow.text import Inline
from pipeline.workflow.triggers import NOT_PULL_REQUEST, all_flavors, is_prerelease

READ_ONLY = Inline({"contents": "read"})
ANY_FLAVOR = "needs.plan.outputs.flavors != ''"


def plan_job(plan: Plan) -> Block:
    file, settings = plan.file, plan.recipe.workflow
    recipe = recipe_word(file)
    wanted = ["steps.plan.outputs.published != 'true'"]
    if plan.recipe.release.pages:
        wanted.append("!inputs.index-only")
    if settings.nightly:
        wanted.append("(github.event_name != 'schedule' || steps.plan.outputs.changed == 'true')")
    names = ["date", "build", "commit", *["source_commit"] * bool(plan.recipe.source.git)]
    fixed = {name: f"${{{{ steps.plan.outputs.{name} }}}}" for name in names}
    return {
        "runs-on": UBUNTU,
        "timeout-minutes": 15,
        "permissions": READ_ONLY,
        "env": {
            "FLAVORS": f"${{{{ inputs.flavors || '{all_flavors(plan)}' }}}}",
            "PRERELEASE": f"${{{{ {is_prerelease(settings)} || '' }}}}",
        },
        "outputs": fixed
        | {
            "prerelease": "${{ env.PRERELEASE }}",
            "flavors": expression(*wanted, "env.FLAVORS || ''"),
        },
        "steps": [
            steps.checkout(file, planned=False, submodules=bool(plan.recipe.source.path)),
            *steps.install(file),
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


def required_job(plan: Plan, job: RequiredJob) -> Block:
    """Never in a pull request: its runner, or one in the workflow it calls, may be self-hosted."""
    head: Block = {"needs": "plan", "if": expression(NOT_PULL_REQUEST, ANY_FLAVOR)}
    if job.uses:
        return head | {
            "permissions": READ_ONLY,
            "uses": job.uses,
            "with": steps.typed(job.with_) or None,
            "secrets": {name: f"${{{{ secrets.{name} }}}}" for name in job.secrets} or None,
        }
    runner = job.runs_on or (UBUNTU,)
    own = [steps.checkout(plan.file, submodules=True), *steps.own_steps(job.steps)]
    return head | {
        "runs-on": Inline(runner),
        "timeout-minutes": time_limit(plan, is_hosted(runner)),
        "permissions": READ_ONLY,
        "env": plan.recipe.workflow.env or None,
        "steps": own if is_hosted(runner) else steps.on_own_runner(own),
    }
