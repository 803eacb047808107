"""Run `pipeline plan`: choose the date, build number and commit of the next release."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.plan.job import Plan
from pipeline.progress import Progress
from pipeline.release.resolve import Resolution, read_store_state, resolve
from pipeline.release.stores.store import Store
from pipeline.source.snapshot import describe_source


@dataclass(frozen=True)
class PlanOptions:
    plan: Plan
    store: Store | None
    """The store with the earlier releases. None plans as if there were none."""
    out: Path
    """The folder for built wheels, which is not part of the source."""
    date: str
    build: int | None = None
    """The build number. None takes the next free number."""
    prerelease: bool = False


def plan_release(options: PlanOptions, progress: Progress) -> Resolution:
    """Describe the source and read the store. This changes nothing."""
    ignored_paths = [options.out]
    if options.store and options.store.folder:
        ignored_paths.append(options.store.folder)
    source = describe_source(options.plan, ignored_paths, progress)
    state = read_store_state(options.store)
    return resolve(options.plan, source, state, options.date, options.build, options.prerelease)
