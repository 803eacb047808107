"""The recipe's `workflow` key."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pipeline.recipe.values import Many, Section, Switch, Text, Variable, key

_COMMIT = "[0-9a-f]{40}"
_CRON_RANGES = {"minute": (0, 59), "hour": (0, 23), "day": (1, 31), "month": (1, 12)} | {
    "weekday": (0, 6)
}


def _script(text: str) -> str:
    if "${{" in text:
        raise ValueError(
            "an expression inside run lets its value become code; "
            'set it in the step\'s env, and write "$NAME" here'
        )
    return text


def _plain(text: str) -> str:
    if "${{" in text:
        raise ValueError(
            "this takes plain text, not an expression; "
            "name secrets in workflow.secrets, and use expressions in workflow.steps"
        )
    return text


def _uses(text: str) -> str:
    pinned = rf"[.$]/[\w./-]*|[\w.-]+/[\w./-]+@{_COMMIT}|docker://[\w./:-]+@sha256:[0-9a-f]{{64}}"
    if not re.fullmatch(pinned, text, re.ASCII):
        raise ValueError(
            f"{text!r} is not pinned, so its owner could change what it runs; "
            "write OWNER/REPO@ and the commit's 40 digits, or ./PATH"
        )
    return text


def _pin(text: str) -> str:
    if not re.fullmatch(rf"([\w.-]+/[\w.-]+@)?{_COMMIT}", text, re.ASCII):
        raise ValueError(f"{text!r} is no commit; write its 40 digits, or OWNER/REPO@ and them")
    return text


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", text):
        raise ValueError(f"{text!r} cannot name a job or a step; use letters, digits, _ and -")
    return text


def _secret(name: str) -> str:
    if name.upper().startswith("GITHUB_"):
        raise ValueError(f"no secret's name starts with GITHUB_; remove {name}")
    return name


def _filter(text: str) -> str:
    if not text or re.search(r"^\s|\s$|[\x00-\x1f]", text):
        raise ValueError(f"{text!r} is no pattern; write one on one line, such as docs/**")
    return _plain(text).removeprefix("./")


def _time(text: str) -> str:
    """A schedule as cron, from that or from a time of day."""
    if clock := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})", text):
        text = f"{int(clock[2])} {int(clock[1])} * * *"
    fields = text.split()
    term = r"(\*|[0-9]{1,2}(-[0-9]{1,2})?)(/[1-9][0-9]?)?"
    if len(fields) != 5 or not all(re.fullmatch(f"{term}(,{term})*", each) for each in fields):
        raise ValueError(f"{text!r} is no time; write one in UTC, as 03:17 or 17 3 * * 1-5")
    for field, (name, (low, high)) in zip(fields, _CRON_RANGES.items(), strict=True):
        for number in re.findall(r"(?<![/0-9])[0-9]+", field):
            if not low <= int(number) <= high:
                raise ValueError(f"there is no {name} {number}; give one from {low} to {high}")
    return " ".join(fields)


Plain = Annotated[Text, AfterValidator(_plain)]
Uses = Annotated[str, AfterValidator(_uses)]
Identifier = Annotated[str, AfterValidator(_identifier)]
Secret = Annotated[Variable, AfterValidator(_secret)]
Filter = Annotated[Text, AfterValidator(_filter)]


class Step(Section):
    """A step of your own, in GitHub's syntax."""

    name: Text | None = key(None, "What the log calls it.")
    id: Identifier | None = key(None, "What later steps call it.")
    if_: Text | None = key(None, "When it runs. `matrix.id` is the job's id.")
    uses: Uses | None = key(None, "An action, pinned by commit, or `./PATH`.")
    with_: dict[str, Text] = key({}, "The action's inputs.")
    env: dict[Variable, Text] = key({}, "Its variables. They take expressions.")
    shell: Plain | None = key(None, "The shell for `run`. Default: bash.")
    working_directory: Text | None = key(None, "The folder for `run`.")
    continue_on_error: Switch = key(False, "Whether the job goes on when it fails.")
    timeout_minutes: Annotated[int, Field(ge=1, le=360)] | None = key(None, "Its time limit.")
    run: Annotated[str, AfterValidator(_script)] | None = key(
        None, "A script. It takes no expression: pass values through `env`."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        of_script = self.run or self.shell or self.working_directory
        if not (self.run or self.uses) or (of_script and (self.uses or self.with_)):
            raise ValueError("a step is a script or an action; give it run, or uses and with")
        return self


class Steps(Section):
    """Steps of your own. The job that publishes takes none, because it holds the write token."""

    before_build: Many[Step] = key((), "In each job that compiles, once the source is there.")
    after_build: Many[Step] = key((), "After the wheels, in `$RUNNER_TEMP/dist`, are uploaded.")
    before_gpu_test: Many[Step] = key((), "In each GPU test, once the source is there.")


class RequiredJob(Section):
    """A job that must pass before anything is published. Its token is read-only."""

    steps: Many[Step] = key((), "Its steps, which start in a checkout of the released commit.")
    runs_on: Many[Plain] = key((), "Labels of the runner for `steps`. Default: `ubuntu-24.04`.")
    uses: Uses | None = key(None, "A reusable workflow to call, in place of `steps`.")
    with_: dict[str, Text] = key({}, "That workflow's inputs.")
    secrets: Many[Secret] = key((), "The secrets that are handed to that workflow.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        of_call = self.uses or self.with_ or self.secrets
        if not (self.steps or self.uses) or (of_call and (self.steps or self.runs_on)):
            raise ValueError(
                "a job has steps or calls a workflow; "
                "give it steps and runs-on, or uses, with and secrets"
            )
        return self


class WorkflowSettings(Section):
    """What the generated workflow has beyond its defaults."""

    branches: Many[Filter] = key(("main",), "The branches whose pushes are built.")
    tags: Many[Filter] = key(("v[0-9]*",), "The tags whose pushes publish a release.")
    paths: Many[Filter] = key((), "More files whose changes start a run; `!docs/**` for fewer.")
    on_push: Literal["build", "prerelease"] = key(
        "build", "`prerelease` also publishes each push to `branches`."
    )
    nightly: Annotated[Text, AfterValidator(_time)] | None = key(
        None, "When to publish a prerelease, if anything changed: `03:17` in UTC, or cron."
    )

    engine: Literal["auto", "docker", "podman", "host"] = key(
        "auto", "What builds the Linux wheels. A named engine that does not answer fails the job."
    )
    timeout_minutes: Annotated[int, Field(ge=30, le=1440)] = key(
        360, "The time limit of each build and test. GitHub's own runners stop at 360."
    )
    cache: Literal["hosted", "all", "none"] = key(
        "hosted", "The runners whose compile cache goes through `actions/cache`."
    )

    env: dict[Variable, Plain] = key({}, "Variables for the jobs that build and test.")
    secrets: Many[Secret] = key((), "Secrets that builds and tests get, but not in pull requests.")
    steps: Steps = key(Steps(), "Steps of your own.")
    jobs: dict[Identifier, RequiredJob] = key({}, "Jobs that must pass before publishing, by name.")
    environment: Annotated[Plain, Field(min_length=1)] = key(
        "release", "The GitHub environment that publishes; give it reviewers to require approval."
    )
    pins: dict[str, Annotated[Text, AfterValidator(_pin)]] = key(
        {}, "By action, another commit of it, or `OWNER/REPO@COMMIT` of a mirror."
    )
