"""The flags that several commands share, and what they mean."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli.output import Stderr
from pipeline.errors import UsageError, split_message_and_fix

if TYPE_CHECKING:
    from pipeline.build.options import BuildOptions
    from pipeline.plan.axes import PythonVersion
    from pipeline.plan.job import Plan


def add_recipe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe",
        metavar="RECIPE",
        type=Path,
        nargs="?",
        help="the recipe (the only one in matrix/)",
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    add_recipe(parser)
    for flag, value, text in (
        ("--flavor", "F", "only this flavor: linux-cuda, linux-cpu or macos"),
        ("--job", "ID", "only this job, as gen-matrix lists it"),
        ("--python", "PYTHON", "only this Python: a version or an interpreter's path"),
    ):
        parser.add_argument(
            flag, metavar=value, action="append", default=[], help=f"{text}; repeatable"
        )


def add_release_date(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--date", metavar="YYYYMMDD", help="the release's date (today, in UTC)")
    parser.add_argument("--build", metavar="N", type=int, help="its number that day, from 0")


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("dist"), help="the wheels' folder (dist)"
    )


def add_build(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=("auto", "docker", "podman", "host"),
        default=os.environ.get("PIPELINE_ENGINE") or "auto",
        help="where to build (auto: a container engine that answers, else this machine)",
    )
    parser.add_argument(
        "--no-cache", action="store_true", help="use no compile cache and no earlier wheel"
    )
    add_verbose(parser)


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="show all output as it comes")


def chosen_pythons(args: argparse.Namespace) -> dict[PythonVersion, Path | None]:
    """Each `--python` by version, with its interpreter where a path was given."""
    from pipeline.plan.axes import PythonVersion
    from pipeline.recipe.values import parse_python
    from pipeline.supply.pythons import python_version

    chosen: dict[PythonVersion, Path | None] = {}
    for text in args.python:
        found = shutil.which(text) or shutil.which(Path(text, "bin", "python"))
        # Not resolved: an environment's interpreter is a link out of it.
        interpreter = Path(os.path.abspath(found)) if found else None  # noqa: PTH100
        version = python_version(interpreter) if interpreter else text
        try:
            chosen[PythonVersion.parse(parse_python(version or text))] = interpreter
        except ValueError as error:
            fix = "give a version such as 3.12, or the path of a CPython"
            message, _ = split_message_and_fix(str(error))
            raise UsageError(f"--python: {message}", fix) from None
    return chosen


def selected_plan(args: argparse.Namespace) -> Plan:
    from pipeline.plan.jobs import make_plan
    from pipeline.plan.select import select
    from pipeline.recipe.load import load_recipe

    plan = make_plan(load_recipe(recipe_path(args)))
    for note in plan.notes:
        Stderr().warn(note)
    return select(plan, args.flavor, args.job, list(chosen_pythons(args)))


def recipe_path(args: argparse.Namespace) -> Path:
    if args.recipe:
        return Path(args.recipe)
    found = sorted(Path("matrix").glob("*.yml")) + sorted(Path("matrix").glob("*.yaml"))
    if len(found) != 1:
        fix = f"name one of {', '.join(map(str, found))}" if found else "pipeline init writes one"
        raise UsageError(f"no RECIPE was given, and matrix/ has {len(found)}", fix)
    return found[0]


def here(plan: Plan) -> Plan:
    """The jobs that this machine can build; it says which it leaves out."""
    from pipeline.plan.select import buildable_on

    narrowed = buildable_on(plan, platform.system(), platform.machine())
    if others := [job.id for job in plan.jobs if job not in narrowed.jobs]:
        Stderr().step(f"leaving {', '.join(others)} to other machines")
    return narrowed


def interpreters(args: argparse.Namespace) -> dict[PythonVersion, Path]:
    return {version: path for version, path in chosen_pythons(args).items() if path}


def build_options(args: argparse.Namespace) -> BuildOptions:
    from pipeline.build.options import BuildOptions

    return BuildOptions(
        out=args.out,
        engine=args.engine,
        cache=not args.no_cache,
        verbose=args.verbose,
        interpreters=interpreters(args),
    )
