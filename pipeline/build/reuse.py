"""Keeping a job's last wheels, for a build whose inputs have not changed."""

import re
import shutil
import uuid
from pathlib import Path

from pipeline.build import checkout
from pipeline.build.inputs import Inputs
from pipeline.build.record import WheelRecord, file_sha256, read_records, write_record
from pipeline.build.secrets import without_secrets
from pipeline.cache import cache_dir, fingerprint

# Any other variable may be a switch of the project's, so any other one counts as an input.
_INCIDENTAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|TERM\w*|TMUX\w*|STY|WINDOWID|NO_COLOR|INVOCATION_ID"
    r"|JOURNAL_STREAM|SYSTEMD_\w+|(GITHUB|RUNNER|SSH|XDG_SESSION|PYTEST)_\w+"
)


def reuse_folder(inputs: Inputs) -> Path:
    """Named by all that the wheels depend on."""
    tool = Path(__file__).parents[1]
    variables = without_secrets(inputs.job.settings.pass_env)
    trees, recipe = inputs.source.trees.values(), inputs.plan.recipe
    key = [
        # A backend may take its version from a tag.
        [checkout.tags(root, recipe.release.tag_glob(recipe.name)) for root, _ in trees],
        any(checkout.leads_outside(*tree) for tree in trees) and uuid.uuid4(),
        inputs.plan.file.sha256,
        inputs.source.record.model_dump(),
        inputs.job.python,
        inputs.job.torch,
        inputs.options.interpreters,
        inputs.edition,
        inputs.engine,
        inputs.supplies,
        inputs.kit,
        inputs.toolkit and inputs.toolkit.version,
        {name: value for name, value in variables.items() if not _INCIDENTAL.fullmatch(name)},
        checkout.digest([(tool, sorted(path.relative_to(tool) for path in tool.rglob("*.py")))]),
    ]
    return cache_dir() / "wheels" / recipe.name / inputs.job.id / fingerprint(key)


def recall(folder: Path, recipe: str) -> dict[Path, WheelRecord]:
    records = read_records(folder, recipe)
    whole = all(file_sha256(wheel) == record.sha256 for wheel, record in records.items())
    return records if whole else {}


def remember(folder: Path, wheels: dict[Path, WheelRecord]) -> None:
    shutil.rmtree(folder.parent, ignore_errors=True)
    partial = folder.with_name("partial")
    partial.mkdir(parents=True)
    for wheel, record in wheels.items():
        shutil.move(wheel, partial)
        write_record(partial / wheel.name, record)
    partial.rename(folder)
