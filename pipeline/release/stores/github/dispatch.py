"""Start a workflow run through GitHub's API, and follow its jobs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.errors import ReleaseError
from pipeline.progress import Progress
from pipeline.release.stores.github.address import PUBLIC_API
from pipeline.release.stores.github.client import Client
from pipeline.release.stores.github.failures import GitHubError

_FIX_BY_STATUS: dict[int | None, str] = {
    403: "use a token with `actions: write`",
    404: "write the workflow with pipeline gen-matrix, and push it to the default branch",
    422: "check the branch; if the workflow is out of date, run pipeline gen-matrix and push",
}
_MAX_POLL_SECONDS = 30


@dataclass(frozen=True)
class Run:
    """One run of a workflow."""

    id: int
    url: str
    conclusion: str | None = None
    """GitHub's result, such as `success`. None until the run has ended."""
    failed: tuple[str, ...] = ()
    """The names of the jobs that did not pass."""


def start(client: Client, workflow: str, ref: str, inputs: Mapping[str, str]) -> Run:
    """Start exactly one run of the workflow, and return it."""
    try:
        earlier_ids = {run["id"] for run in _recent_runs(client, workflow, ref)}
        reply = client.retry(lambda: _request_run(client, workflow, ref, inputs))
    except GitHubError as error:
        if not error.is_temporary:
            error.fix = _FIX_BY_STATUS.get(error.status, error.fix)
        raise
    if reply:
        return Run(reply["workflow_run_id"], reply["html_url"])

    # The reply did not name the run, so wait for a new run to appear.
    for _ in range(30):
        runs = _recent_runs(client, workflow, ref)
        new_runs = [run for run in runs if run["id"] not in earlier_ids]
        if new_runs:
            oldest = new_runs[-1]
            return Run(oldest["id"], oldest["html_url"])
        client.sleep(2)
    raise ReleaseError(
        f"no run of {workflow} appeared within a minute",
        "look at the repository's Actions page; if there is no new run, try again",
    )


def _recent_runs(client: Client, workflow: str, ref: str) -> list[Any]:
    reply = client.call(
        "actions.list_workflow_runs", workflow_id=workflow, event="workflow_dispatch", branch=ref
    )
    return list(reply["workflow_runs"])


def _request_run(client: Client, workflow: str, ref: str, inputs: Mapping[str, str]) -> Any:
    """Ask GitHub to start a run. The reply is empty or None if it does not name the run."""
    fields: dict[str, object] = {"workflow_id": workflow, "ref": ref, "inputs": dict(inputs)}
    # An Enterprise server may not know this field, and it refuses unknown fields.
    if client.address.api == PUBLIC_API:
        fields["return_run_details"] = True
    try:
        return client.call_once("actions.create_workflow_dispatch", **fields)
    except GitHubError as error:
        # Except after a rate limit, the request may have arrived. A retry would start a second run.
        if error.is_temporary and error.wait is None:
            return None
        raise


def follow(client: Client, run: Run, progress: Progress) -> Run:
    """Report each change in the state of the run's jobs. Return the run when it has ended."""
    job_states: dict[str, str] = {}
    pause = 2.0
    while True:
        # Read the run before its jobs, so that a finished run's jobs are in their final state.
        current = client.call("actions.get_workflow_run", run_id=run.id)
        for job in client.list_all("actions.list_jobs_for_workflow_run", "jobs", run_id=run.id):
            state = job["conclusion"] or job["status"]
            if job_states.get(job["name"]) != state:
                job_states[job["name"]] = state
                progress.step(f"{job['name']}: {state.replace('_', ' ')}")
        if current["status"] == "completed":
            passing_states = ("success", "skipped")
            failed = [name for name, state in job_states.items() if state not in passing_states]
            return Run(run.id, run.url, current["conclusion"], tuple(failed))
        client.sleep(pause)
        pause = min(pause * 1.5, _MAX_POLL_SECONDS)
