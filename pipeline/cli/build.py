"""Build, repair, gate and test each selected job that this machine can run.

A passing wheel lands under --out, with its build record beside it. A failed one never does.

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
from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.build.inside.spec import Shard
    from pipeline.build.run import JobResult


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    options.add_release_date(parser)
    options.add_out(parser)
    options.add_build(parser)
    shards = parser.add_mutually_exclusive_group()
    shards.add_argument(
        "--shard",
        metavar="K/N",
        type=_shard,
        help="compile share K of N of the kernels into DIR/shards, and make no wheel",
    )
    shards.add_argument(
        "--from-shards", metavar="DIR", type=Path, help="start from the shards under this folder"
    )


def _shard(text: str) -> Shard:
    from pipeline.build.inside.spec import Shard

    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is no shard; the first of four is 1/4")
    return Shard(int(match[1]), int(match[2]))


def run(args: argparse.Namespace) -> int:
    from pipeline.build.check_wheel import GateError
    from pipeline.build.run import each_job
    from pipeline.gate import render
    from pipeline.plan.release_date import ReleaseDate, today
    from pipeline.source.snapshot import snapshot

    if args.no_cache and (args.shard or args.from_shards):
        raise UsageError("shards hand on their work through the cache", "leave out --no-cache")
    release_date = ReleaseDate(args.date or today(), args.build or 0)
    plan = options.here(options.selected_plan(args))
    chosen = replace(options.build_options(args), shard=args.shard, from_shards=args.from_shards)
    results, progress = [], output.Stderr()
    try:
        with snapshot(plan, [chosen.out], progress) as source:
            for result in each_job(plan, source, release_date, chosen, progress):
                results.append(result)
                _print_times(result)
                for wheel, report in zip(result.wheels, result.reports, strict=True):
                    output.append_to_summary(render.markdown(report))
                    if not args.json:
                        print(f"\n{render.terminal(report, output.paint)}\n{wheel}\n", flush=True)
    except GateError as error:
        output.append_to_summary(render.markdown(error.report))
        raise
    if args.json:
        output.print_json({"ok": True, "jobs": list(map(_as_json, results))})
    return 0


def _print_times(result: JobResult) -> None:
    stages: dict[str, float] = {}
    for name, seconds in result.stages:
        kind = re.sub(" (for|on) .*", "", name)
        stages[kind] = stages.get(kind, 0) + seconds
    compiled = result.compile
    lines = [
        f"done in {sum(stages.values()):.1f} s: " + _times(stages.items()),
        f"cache hits: {compiled.hits}, misses: {compiled.misses}, "
        f"uncacheable: {compiled.uncached}, kernels compiled: {compiled.kernels_compiled}",
        *([f"slowest: {_times(compiled.slowest)}"] if compiled.slowest else []),
        f"log: {result.log}",
    ]
    output.Stderr().step("\n".join(f"  {line}" for line in lines))


def _times(pairs: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {seconds:.1f} s" for name, seconds in pairs if seconds >= 0.05)


def _as_json(result: JobResult) -> dict[str, object]:
    def timed(pairs: Iterable[tuple[str, float]]) -> list[dict[str, object]]:
        return [{"name": name, "seconds": round(seconds, 2)} for name, seconds in pairs]

    return {
        "id": result.job.id,
        "engine": result.engine,
        "reused": False,  # no wheel is, and the key stays for the programs that read it
        "log": str(result.log),
        "stages": timed(result.stages),
        "compile": asdict(result.compile) | {"slowest": timed(result.compile.slowest)},
        "wheels": [
            {"path": str(wheel), **record.model_dump(mode="json")}
            for wheel, record in result.wheels.items()
        ],
    }
