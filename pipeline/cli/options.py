"""Declare the flags that several commands share, and turn their values into a plan and options."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
from collections.abc import Sequence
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
    parser.add_argument(
        "recipes",
        metavar="RECIPE",
        type=Path,
        nargs="*",
        help="one or more recipes (default: the only one in matrix/)",
    )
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
        ("--job", "ID", "only the job with this id, or those that fit a pattern such as '*cu130*'"),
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


def add_missing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--missing",
        action="store_true",
        help="add the wheels that a published release lacks, built from its own source",
    )
    parser.add_argument(
        "--tag", metavar="TAG", help="with --missing: the release to add to (default: the newest)"
    )
    parser.add_argument(
        "--skip-failed",
        action="store_true",
        help="leave out the jobs that have already failed with the same source, settings and torch",
    )


def add_skip_pypi(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skip-pypi",
        action="store_true",
        help="keep these files off PyPI, and do not check its rules; --missing implies this",
    )


def plans_to_release(args: argparse.Namespace) -> list[Plan]:
    """Return the selected plans. PyPI soon closes a version, so a back-fill stays on the index."""
    from pipeline.plan.pypi import without_pypi

    plans = selected_plans(args, args.recipes)
    return [without_pypi(plan) for plan in plans] if args.skip_pypi or args.missing else plans


def add_github_output(parser: argparse.ArgumentParser, what: str) -> None:
    text = f"also append {what} to $GITHUB_OUTPUT"
    parser.add_argument("--github-output", action="store_true", help=text)


def check_github_output(args: argparse.Namespace) -> None:
    if args.github_output and not os.environ.get("GITHUB_OUTPUT"):
        raise UsageError(
            "GITHUB_OUTPUT is not set", "use --github-output only in a step of a GitHub workflow"
        )
    require_one_recipe(args, "github-output")


def check_missing(args: argparse.Namespace) -> None:
    if args.tag and not args.missing:
        raise UsageError("--tag names the release that --missing adds to", "pass --missing too")
    if args.missing and (args.date or args.build is not None):
        message = "added wheels get the date and the build number of their release"
        raise UsageError(message, "leave out --date and --build; --tag chooses the release")


def add_keep_going(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-going", action="store_true", help="after a job has failed, go on with the others"
    )


def require_one_recipe(args: argparse.Namespace, *flags: str) -> None:
    """Raise UsageError if several recipes were given together with one of these flags."""
    for flag in flags:
        if len(args.recipes) > 1 and getattr(args, flag.replace("-", "_")):
            raise UsageError(f"--{flag} works with only one recipe", "run it for each recipe")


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


def selected_plans(args: argparse.Namespace, paths: Sequence[Path]) -> list[Plan]:
    """Load the recipes, and keep the jobs that --flavor, --job and --python select."""
    from pipeline.plan.select import select_from_plans
    from pipeline.release.pins import load_plan

    plans = [load_plan(path, Stderr()) for path in dict.fromkeys(paths or [_only_recipe()])]
    names = [plan.recipe.name for plan in plans]
    for plan in plans:
        if names.count(plan.recipe.name) > 1:
            message = f"several of these recipes have the name {plan.recipe.name}"
            raise UsageError(message, "give each recipe a name of its own")
        for note in plan.notes:
            Stderr().warn(note)
    return select_from_plans(plans, args.flavor, args.job, list(chosen_pythons(args)))


def selected_plan(args: argparse.Namespace) -> Plan:
    [plan] = selected_plans(args, [recipe_path(args)])
    return plan


def recipe_path(args: argparse.Namespace) -> Path:
    return Path(args.recipe) if args.recipe else _only_recipe()


def _only_recipe() -> Path:
    recipes = sorted(Path("matrix").glob("*.yml")) + sorted(Path("matrix").glob("*.yaml"))
    if not recipes:
        raise UsageError("no RECIPE was given, and matrix/ has none", "pipeline init writes one")
    if len(recipes) > 1:
        raise UsageError(
            f"no RECIPE was given, and matrix/ has {len(recipes)}",
            f"name one of {', '.join(map(str, recipes))}",
        )
    return recipes[0]


def here(plans: Sequence[Plan]) -> list[Plan]:
    """Keep the jobs that this machine can build, and tell the user which are left out."""
    from pipeline.plan.select import buildable_on

    system, machine = platform.system(), platform.machine()
    jobs = [job for plan in plans for job in plan.jobs]
    usable = [plan for plan in plans if any(job.runs_on(system, machine) for job in plan.jobs)]
    narrowed = [buildable_on(plan, system, machine) for plan in usable or plans]
    others = dict.fromkeys(job.id for job in jobs if not job.runs_on(system, machine))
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
