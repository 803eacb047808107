"""Check this machine and a Python environment, or find the cause in the log of a failure.

Alone it looks at the GPUs, driver, toolkit, compiler, headers, torch, packages, engines, disk and
memory, and exits 1 if something is broken. What it prints is a whole bug report, with no secrets.
With a recipe it exits 1 only if this machine cannot build the selected jobs.
With --log it exits 1 if it finds a known cause, and gives the fix.

examples:
  pipeline doctor
  pipeline doctor --python ~/miniconda3/envs/train
  pipeline doctor matrix/demo.yml --job linux-cuda-x86_64-cu130 --gpu-test
  pipeline doctor --log build.log
  python -c 'import saxpy' 2>&1 | pipeline doctor --log -
"""

from __future__ import annotations

import argparse
import os
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import options, output
from pipeline.errors import UsageError
from pipeline.paths import expand_home

if TYPE_CHECKING:
    from pipeline.doctor.report import Report

_COLOURS = {"ok": "green", "note": "dim", "warning": "yellow", "error": "red"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe", metavar="RECIPE", nargs="?", type=Path, help="check that its jobs can build here"
    )
    for flag, value, text in (("--flavor", "F", "flavor"), ("--job", "ID", "job")):
        parser.add_argument(
            flag, metavar=value, action="append", default=[], help=f"only this {text}; repeatable"
        )
    parser.add_argument(
        "--python", help="the interpreter, environment or version to look at (the active one)"
    )
    parser.add_argument(
        "--engine",
        choices=("auto", "docker", "podman", "host"),
        default=os.environ.get("PIPELINE_ENGINE") or "auto",
        help="the engine that has to answer (auto: any will do)",
    )
    parser.add_argument(
        "--gpu-test", action="store_true", help="also demand a GPU and driver that the jobs run on"
    )
    parser.add_argument(
        "--log", metavar="FILE", help="explain this log of a build or an import; - reads stdin"
    )


def run(args: argparse.Namespace) -> int:
    if args.log is not None:
        if args.recipe or args.flavor or args.job or args.python or args.gpu_test:
            raise UsageError("--log reads a log and checks no machine", "give it alone")
        return _explain(args.log, args.json)

    from importlib.metadata import version

    report = _examine(args)
    tool = version("cuda-wheel-pipeline")
    if args.json:
        output.print_json({"ok": report.ok, "pipeline": tool, **asdict(report)})
    else:
        print(f"pipeline {tool}")
        _print_report(report)
    return 0 if report.ok else 1


def _examine(args: argparse.Namespace) -> Report:
    from pipeline.doctor.facts import gather_facts
    from pipeline.doctor.report import make_report
    from pipeline.machine.environment import find_interpreter, inspect_environment

    plan, homes, python = None, {}, args.python
    if args.recipe or args.flavor or args.job:
        chosen = argparse.Namespace(**vars(args) | {"python": [python] if python else []})
        plan = options.selected_plan(chosen)
        named = filter(None, (job.settings.cuda_home for job in plan.jobs))
        homes = {home: plan.file.root / expand_home(home) for home in named}
        # A bare version selects jobs, and a build fetches that Python.
        python = next(map(str, options.interpreters(chosen).values()), sys.executable)
    facts = gather_facts(inspect_environment(find_interpreter(python)), args.engine, homes)
    return make_report(facts, plan, args.engine, args.gpu_test)


def _print_report(report: Report) -> None:
    job = None
    for check in report.checks:
        if check.job != job:
            print(f"\n{output.paint(job := check.job or '', 'bold')}")
        status = output.paint(f"{check.status:7}", _COLOURS[check.status])
        print(f"{status}  {check.name:9}  {check.message}")
        if check.fix:
            print(f"{'':18}  fix: {check.fix}")
    if report.packages:
        listed = " ".join(f"{name}=={version}" for name, version in report.packages.items())
        lines = textwrap.wrap(listed, 96, break_on_hyphens=False, break_long_words=False)
        print(f"\n{output.paint('packages', 'bold')}", *lines, sep="\n  ")
    if report.variables:
        lines = [f"{name}={value}" for name, value in report.variables.items()]
        print(f"\n{output.paint('variables', 'bold')}", *lines, sep="\n  ")
    statuses = [check.status for check in report.checks]
    counts = [(statuses.count(kind), kind) for kind in ("error", "warning")]
    print("\n" + ", ".join(f"{count} {kind}{'s' * (count != 1)}" for count, kind in counts))


def _explain(log: str, as_json: bool) -> int:
    from pipeline.doctor.causes import explain

    name = "stdin" if log == "-" else log
    path = Path("/dev/stdin" if log == "-" else log)
    if path.is_dir():
        raise UsageError(f"{path} is a folder", "name the log of the step that failed")
    causes = explain(path)
    if as_json:
        output.print_json({"ok": not causes, "log": name, "causes": list(map(asdict, causes))})
    elif causes:
        reports = (
            f"{output.paint('cause:', 'red')} {cause.message}\n"
            f"  {name}:{cause.line}: {cause.text}\n  fix:   {cause.fix}"
            for cause in causes
        )
        print("\n\n".join(reports))
    else:
        print(
            f"no known cause is in {name}; the first line that says `error` is the place to start"
        )
    return 1 if causes else 0
