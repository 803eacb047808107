"""The Python API, which takes the same words as `pipeline verify`."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pipeline.cuda.arch import Archs
from pipeline.cuda.drivers import parse_driver
from pipeline.cuda.gpus import parse_gpu
from pipeline.errors import UsageError, split_message_and_fix
from pipeline.gate.report import Report
from pipeline.gate.verify import verify_wheel
from pipeline.plan.expectation import Expectation, expectation_for


def verify(
    wheel: str | os.PathLike[str],
    *,
    archs: str | Iterable[str] | None = None,
    gpus: str | Iterable[str] = (),
    driver: str | None = None,
    max_size: str | int | None = None,
    alternatives: str | Iterable[str] = (),
    recipe: str | os.PathLike[str] | None = None,
    job: str | None = None,
) -> Report:
    """Say where a wheel will run, and why not.

    A wheel that fails gives a report whose `ok` is false. A bad argument, or a file that is no
    wheel, raises UsageError.
    """
    expected = expectation(
        archs=archs,
        gpus=gpus,
        driver=driver,
        max_size=max_size,
        alternatives=alternatives,
        recipe=recipe,
        job=job,
    )
    return verify_wheel(Path(wheel), expected)


def expectation(
    *,
    archs: str | Iterable[str] | None = None,
    gpus: str | Iterable[str] = (),
    driver: str | None = None,
    max_size: str | int | None = None,
    alternatives: str | Iterable[str] = (),
    recipe: str | os.PathLike[str] | None = None,
    job: str | None = None,
) -> Expectation:
    """What is given beside a recipe takes the place of the recipe's own demand of that kind."""
    if job and not recipe:
        raise UsageError(f"{job} is a job of no recipe", "give the recipe too")
    base = _of_job(Path(recipe), job) if recipe else Expectation()
    names = (name for text in _many(gpus) for name in re.split(r"[,;]", text.strip(",; ")))
    try:
        return replace(
            base,
            archs=base.archs if archs is None else Archs.parse(archs),
            gpus=tuple(map(parse_gpu, names)),
            driver=base.driver if driver is None else parse_driver(str(driver)),
            max_size=base.max_size if max_size is None else _size(max_size),
            alternatives=(*base.alternatives, *_many(alternatives)),
        )
    except ValueError as error:
        raise UsageError(*split_message_and_fix(str(error))) from None


def _many(value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(map(str, value))


def _size(size: str | int) -> int:
    from pipeline.recipe.values import parse_size

    return parse_size(str(size).strip())


def _of_job(recipe: Path, job: str | None) -> Expectation:
    from pipeline.plan.jobs import make_plan
    from pipeline.plan.select import select
    from pipeline.recipe.load import load_recipe

    jobs = select(make_plan(load_recipe(recipe)), ids=[job] if job else []).jobs
    if len(jobs) > 1:
        ids = ", ".join(each.id for each in jobs)
        raise UsageError(f"{recipe} has {len(jobs)} jobs", f"name one with --job: {ids}")
    return expectation_for(jobs[0])
