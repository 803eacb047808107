"""Starting a recipe's workflow on GitHub, and following the run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.errors import ReleaseError
from pipeline.progress import Progress
from pipeline.release.stores.github.address import PUBLIC_API
from pipeline.release.stores.github.client import Client
from pipeline.release.stores.github.failures import GitHubError

_FIXES = {
    403: "use a token with `actions: write`",
    404: "write the workflow with pipeline gen-matrix, and push it to the default branch",
    422: "check the branch; if the workflow is out of date, run pipeline gen-matrix and push",
}
_SLOWEST_POLL = 30


@dataclass(frozen=True)
class Run:
    id: int
    url: str
    conclusion: str | None = None
    failed: tuple[str, ...] = ()
    """The jobs that did not pass."""


def start(client: Client, workflow: str, ref: str, inputs: Mapping[str, str]) -> Run:
    def recent() -> list[Any]:
        query = {"workflow_id": workflow, "event": "workflow_dispatch", "branch": ref}
        return list(client.call("actions.list_workflow_runs", **query)["workflow_runs"])

    def send() -> Any:
        # Enterprise servers may not know this field, and refuse what they do not know.
        details = {"return_run_details": True} if client.address.api == PUBLIC_API else {}
        try:
            return client.once(
                "actions.create_workflow_dispatch",
                workflow_id=workflow,
                ref=ref,
                inputs=dict(inputs),
                **details,
            )
        except GitHubError as error:
            # It may have arrived, and sending it again would start a second run.
            if error.passing and error.wait is None:
                return None
            raise

    try:
        earlier = {run["id"] for run in recent()}
        reply = client.patiently(send)
    except GitHubError as error:
        if not error.passing:
            error.fix = _FIXES.get(error.status or 0, error.fix)
        raise
    if reply:
        return Run(reply["workflow_run_id"], reply["html_url"])
    for _ in range(30):
        if new := [run for run in recent() if run["id"] not in earlier]:
            return Run(new[-1]["id"], new[-1]["html_url"])
        client.sleep(2)
    raise ReleaseError(
        f"no run of {workflow} appeared in a minute",
        "look at the repository's Actions page, and run this again if none is there",
    )


def follow(client: Client, run: Run, progress: Progress) -> Run:
    """Tell of each job's changes until the run ends."""
    states: dict[str, str] = {}
    pause = 2.0
    while True:
        # Read first, so that the jobs of a finished run are read in their final state.
        now = client.call("actions.get_workflow_run", run_id=run.id)
        for job in client.pages("actions.list_jobs_for_workflow_run", "jobs", run_id=run.id):
            state = job["conclusion"] or job["status"]
            if states.get(job["name"]) != state:
                states[job["name"]] = state
                progress.step(f"{job['name']}: {state.replace('_', ' ')}")
        if now["status"] == "completed":
            failed = (name for name, state in states.items() if state not in ("success", "skipped"))
            return Run(run.id, run.url, now["conclusion"], tuple(failed))
        client.sleep(pause)
        pause = min(pause * 1.5, _SLOWEST_POLL)
