"""Build, repair, check and test the wheels of each selected job that this machine can run.

A wheel that passes is put in the --out folder, next to its build record. A wheel that fails is not.

examples:
  pipeline build matrix/demo.yml
  pipeline build matrix/demo.yml --flavor linux-cuda --python 3.12 --engine host
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import options, output
from pipeline.cli.each_recipe import run_for_each_recipe
from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.build.inside.spec import Shard
    from pipeline.build.run import JobResult
    from pipeline.plan.job import Plan


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    options.add_release_date(parser)
    options.add_out(parser)
    options.add_build(parser)
    options.add_keep_going(parser)
    shards = parser.add_mutually_exclusive_group()
    shards.add_argument(
        "--shard",
        metavar="K/N",
        type=_parse_shard,
        help="compile only part K of N of the kernels, into shards/ under --out; make no wheel",
    )
    shards.add_argument(
        "--from-shards",
        metavar="DIR",
        type=Path,
        help="reuse the kernels that --shard compiled, from this folder",
    )


def _parse_shard(text: str) -> Shard:
    from pipeline.build.inside.spec import Shard

    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is no shard; the first of four is 1/4")
    return Shard(int(match[1]), int(match[2]))


def run(args: argparse.Namespace) -> int:
    from pipeline.build.build import build_wheels
    from pipeline.build.check_wheel import GateError
    from pipeline.gate import render
    from pipeline.plan.release_date import ReleaseDate, today
    from pipeline.release.pins import read_pins, with_source_of

    def show_job(job: JobResult) -> None:
        _print_times(job)
        for wheel, report in zip(job.wheels, job.reports, strict=True):
            output.append_to_summary(render.markdown(report))
            if not args.json:
                print(f"\n{render.terminal(report, output.paint)}\n{wheel}\n", flush=True)

    if args.no_cache and (args.shard or args.from_shards):
        raise UsageError("--shard and --from-shards need the compile cache", "leave out --no-cache")
    options.require_one_recipe(args, "shard", "from-shards")
    release_date = ReleaseDate(args.date or today(), args.build or 0)
    plans = options.here(options.selected_plans(args, args.recipes))
    pins = read_pins()
    build_options = replace(
        options.build_options(args),
        shard=args.shard,
        from_shards=args.from_shards,
        version_rules=pins.version_rules if pins else (),
        keep_going=args.keep_going,
    )

    def build(plan: Plan) -> dict[str, object]:
        progress = output.Stderr()
        try:
            with with_source_of(pins.base if pins else None, plan, [args.out], progress) as pinned:
                result = build_wheels(pinned, release_date, build_options, progress, show_job)
        except GateError as error:
            output.append_to_summary(render.markdown(error.report))
            raise
        return {"ok": True, "jobs": [_job_as_json(job) for job in result.jobs]}

    return run_for_each_recipe(args, plans, build, args.keep_going)


def _print_times(job: JobResult) -> None:
    # Add up the stages of all Pythons: "build for 3.11" and "build for 3.12" become "build".
    stages: dict[str, float] = {}
    for name, seconds in job.stages:
        kind = re.sub(" (for|on) .*", "", name)
        stages[kind] = stages.get(kind, 0) + seconds
    compiled = job.compile
    lines = [
        f"done in {sum(stages.values()):.1f} s: {_times_as_text(stages.items())}",
        f"cache hits: {compiled.hits}, misses: {compiled.misses}, "
        f"uncacheable: {compiled.uncached}, kernels compiled: {compiled.kernels_compiled}",
    ]
    if compiled.compiled_ahead:
        lines.append(f"compiled ahead for later Pythons: {compiled.compiled_ahead}")
    if compiled.slowest:
        lines.append(f"slowest: {_times_as_text(compiled.slowest)}")
    lines.append(f"log: {job.log}")
    output.Stderr().step("\n".join(f"  {line}" for line in lines))


def _times_as_text(times: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {seconds:.1f} s" for name, seconds in times if seconds >= 0.05)


def _times_as_json(times: Iterable[tuple[str, float]]) -> list[dict[str, object]]:
    return [{"name": name, "seconds": round(seconds, 2)} for name, seconds in times]


def _job_as_json(result: JobResult) -> dict[str, object]:
    return {
        "id": result.job.id,
        "engine": result.engine,
        "reused": False,  # Wheels are never reused. The key stays for the programs that read it.
        "log": str(result.log),
        "stages": _times_as_json(result.stages),
        "compile": asdict(result.compile) | {"slowest": _times_as_json(result.compile.slowest)},
        "wheels": [
            {"path": str(wheel), **record.model_dump(mode="json")}
            for wheel, record in result.wheels.items()
        ],
    }
