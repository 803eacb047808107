"""Declare the flags that several commands share, and turn their values into a plan and options."""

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
        help="the recipe (default: the only one in matrix/)",
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    add_recipe(parser)
    add_job_filters(parser)
    parser.add_argument(
        "--python",
        metavar="PYTHON",
        action="append",
        default=[],
        help="only this Python: a version or an interpreter's path; repeatable",
    )


def add_job_filters(parser: argparse.ArgumentParser) -> None:
    for flag, value, text in (
        ("--flavor", "F", "only this flavor: linux-cuda, linux-cpu or macos"),
        ("--job", "ID", "only the job with this id, as gen-matrix lists it"),
    ):
        parser.add_argument(
            flag, metavar=value, action="append", default=[], help=f"{text}; repeatable"
        )


def add_release_date(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--date", metavar="YYYYMMDD", help="the release's date (default: today, in UTC)"
    )
    parser.add_argument(
        "--build", metavar="N", type=int, help="the release's number on that date; the first is 0"
    )


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("dist"),
        help="the folder of built wheels (default: dist)",
    )


def add_engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=("auto", "docker", "podman", "host"),
        default=os.environ.get("PIPELINE_ENGINE") or "auto",
        help="where builds run; auto uses Docker or Podman if one works, or else this machine",
    )


def add_build(parser: argparse.ArgumentParser) -> None:
    add_engine(parser)
    parser.add_argument(
        "--no-cache", action="store_true", help="compile everything; do not use the compile cache"
    )
    add_verbose(parser)


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show the output of every command as it runs"
    )


def chosen_pythons(args: argparse.Namespace) -> dict[PythonVersion, Path | None]:
    """Map the version of each `--python` to its interpreter, or to None if no path was given."""
    from pipeline.plan.axes import PythonVersion
    from pipeline.recipe.values import parse_python
    from pipeline.supply.pythons import python_version

    chosen: dict[PythonVersion, Path | None] = {}
    for text in args.python:
        executable = shutil.which(text) or shutil.which(Path(text, "bin", "python"))
        # Do not follow links: a virtual environment's interpreter is a link to the base Python.
        interpreter = Path(os.path.abspath(executable)) if executable else None  # noqa: PTH100
        version = python_version(interpreter) if interpreter else text
        try:
            chosen[PythonVersion.parse(parse_python(version or text))] = interpreter
        except ValueError as error:
            fix = "give a version such as 3.12, or the path of a CPython"
            message, _ = split_message_and_fix(str(error))
            raise UsageError(f"--python: {message}", fix) from None
    return chosen


def selected_plan(args: argparse.Namespace) -> Plan:
    """Load the recipe, and keep the jobs that --flavor, --job and --python select."""
    from pipeline.plan.jobs import make_plan
    from pipeline.plan.select import select_jobs
    from pipeline.recipe.load import load_recipe

    plan = make_plan(load_recipe(recipe_path(args)))
    for note in plan.notes:
        Stderr().warn(note)
    return select_jobs(plan, args.flavor, args.job, list(chosen_pythons(args)))


def recipe_path(args: argparse.Namespace) -> Path:
    if args.recipe:
        return Path(args.recipe)
    recipes = sorted(Path("matrix").glob("*.yml")) + sorted(Path("matrix").glob("*.yaml"))
    if not recipes:
        raise UsageError("no RECIPE was given, and matrix/ has none", "pipeline init writes one")
    if len(recipes) > 1:
        raise UsageError(
            f"no RECIPE was given, and matrix/ has {len(recipes)}",
            f"name one of {', '.join(map(str, recipes))}",
        )
    return recipes[0]


def here(plan: Plan) -> Plan:
    """Keep the jobs that this machine can build, and tell the user which are left out."""
    from pipeline.plan.select import buildable_on

    narrowed = buildable_on(plan, platform.system(), platform.machine())
    others = [job.id for job in plan.jobs if job not in narrowed.jobs]
    if others:
        Stderr().step(f"leaving {', '.join(others)} to other machines")
    return narrowed


def interpreters(args: argparse.Namespace) -> dict[PythonVersion, Path]:
    """Return the interpreters that were named by path, by their version."""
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
