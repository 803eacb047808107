"""Choose the date, build number and commit of the next release, so several machines can build it.

This runs none of the project's code and changes nothing. A read-only token is enough.

examples:
  pipeline plan matrix/demo.yml --to site
  pipeline plan matrix/demo.yml --to github --json
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import options, output
from pipeline.cli.store_options import open_store
from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.plan.job import Plan
    from pipeline.release.resolve import Resolution


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    parser.add_argument(
        "--to",
        metavar="DEST",
        help="where the earlier releases are: a folder, github or github:OWNER/REPO",
    )
    options.add_out(parser)
    options.add_release_date(parser)
    parser.add_argument("--prerelease", action="store_true", help="plan a prerelease")
    parser.add_argument(
        "--github-output", action="store_true", help="also append the result to $GITHUB_OUTPUT"
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.plan.release_date import ReleaseDate, today
    from pipeline.release.plan import PlanOptions, plan_release

    if args.github_output and not os.environ.get("GITHUB_OUTPUT"):
        raise UsageError(
            "GITHUB_OUTPUT is not set", "use --github-output only in a step of a GitHub workflow"
        )
    plan = options.selected_plan(args)
    # ReleaseDate checks both flags.
    date = ReleaseDate(args.date or today(), args.build or 0).date
    store = None if args.to is None else open_store(args.to, plan.file.root)
    plan_options = PlanOptions(plan, store, args.out, date, args.build, args.prerelease)
    resolution = plan_release(plan_options, output.Stderr())

    fields = _to_json(plan, resolution)
    if args.github_output:
        with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as stream:
            for name, value in fields.items():
                stream.write(f"{name}={_to_text(value)}\n")
    if args.json:
        output.print_json(fields)
    else:
        for name, value in fields.items():
            print(f"{name:14} {_to_text(value) or 'none'}")
    return 0


def _to_json(plan: Plan, resolution: Resolution) -> dict[str, object]:
    from pipeline.release.resolve import is_dirty

    source, published = resolution.source, resolution.published
    return {
        "date": resolution.release_date.date,
        "build": resolution.release_date.build,
        "commit": source.repository.commit if source.repository else None,
        "source_commit": source.git.commit if source.git else None,
        "dirty": is_dirty(source),
        "changed": resolution.changed,
        "published": published is not None,
        "tag": published.manifest.tag if published else None,
        "flavors": list(dict.fromkeys(job.flavor for job in plan.jobs)),
        "jobs": [job.id for job in plan.jobs],
    }


def _to_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return " ".join(value)
    return str(value)
