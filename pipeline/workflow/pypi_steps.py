"""Build the steps that upload a published release to PyPI, with trusted publishing."""

from pipeline.plan.job import Plan
from pipeline.workflow import steps
from pipeline.workflow.actions import pinned_action
from pipeline.workflow.expressions import NOT_DRY_RUN, all_of, expression, publish_condition
from pipeline.workflow.paths import quoted_recipe
from pipeline.workflow.runners import UBUNTU
from pipeline.workflow.steps import TOKEN_ENV, Block
from pipeline.workflow.yaml_writer import Commented

# The action runs in a container that can see only the workspace.
_FOLDER = "pypi-upload"
# PyPI refuses new files for an old release, so a back-fill stays on the index.
_GOES_TO_PYPI = (NOT_DRY_RUN, "!needs.plan.outputs.prerelease", "!needs.plan.outputs.missing")


def pypi_steps(plan: Plan, tag: str) -> list[Block]:
    """`tag` is an expression. The action uploads, because it also makes PyPI's attestations."""
    settings = plan.recipe.release.pypi
    assert settings
    recipe = quoted_recipe(plan.file)
    job_steps: list[Block] = [
        {
            "name": "Gather the files that PyPI lacks",
            "if": all_of(*_GOES_TO_PYPI),
            "env": TOKEN_ENV | {"TAG": expression(tag)},
            "run": f'pipeline upload {recipe} --from github --tag "$TAG" --stage {_FOLDER}',
        }
    ]
    has_own_url = "upload_url" in settings.model_fields_set
    has_meta_package = any(job.pure for job in plan.jobs)
    for name in ("first", "last") if has_meta_package else ("first",):
        upload: Block = {
            "if": expression(f"hashFiles('{_FOLDER}/{name}/*') != ''"),
            "uses": pinned_action(plan.file, "pypa/gh-action-pypi-publish"),
            "with": {
                "packages-dir": f"{_FOLDER}/{name}",
                "repository-url": f"{settings.upload_url}/" if has_own_url else None,
                "skip-existing": True,
            },
        }
        job_steps.append(upload)
    return job_steps


def finish_pypi_job(plan: Plan) -> Block:
    """Return the job for a run that finds its release published. The upload may have stopped."""
    conditions = [
        "needs.plan.outputs.published_tag",
        f"({publish_condition(plan.recipe.workflow)})",
        *_GOES_TO_PYPI,
    ]
    if plan.recipe.release.pages:
        conditions.append("!inputs.index-only")
    return {
        "needs": "plan",
        "if": all_of(*conditions),
        "runs-on": UBUNTU,
        "timeout-minutes": 120,
        "environment": plan.recipe.workflow.environment,
        "permissions": {
            "contents": "read",
            "id-token": Commented("write", "proves which workflow this is"),
        },
        "steps": [
            steps.checkout(plan.file),
            *steps.install_tool(plan.file),
            *pypi_steps(plan, "needs.plan.outputs.published_tag"),
        ],
    }
