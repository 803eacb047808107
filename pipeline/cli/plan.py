"""Fix the date, number and commit of the next release, so that many machines can build it.

It runs none of the project's code, changes nothing, and needs only a token that can read.

examples:
  pipeline plan matrix/demo.yml --to site
  pipeline plan matrix/demo.yml --to github --json
"""

import argparse
import os
from pathlib import Path

from pipeline.cli import options, output
from pipeline.cli.store_options import open_store
from pipeline.errors import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    parser.add_argument(
        "--to", metavar="DEST", help="the folder or github[:OWNER/REPO] whose releases count"
    )
    options.add_out(parser)
    options.add_release_date(parser)
    parser.add_argument("--prerelease", action="store_true", help="plan a prerelease")
    parser.add_argument(
        "--github-output", action="store_true", help="also append the answer to $GITHUB_OUTPUT"
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.plan.release_date import ReleaseDate, today
    from pipeline.release.resolve import is_dirty, read_store_state, resolve
    from pipeline.source.snapshot import describe_source

    if args.github_output and not os.environ.get("GITHUB_OUTPUT"):
        raise UsageError("GITHUB_OUTPUT is not set", "--github-output is for a workflow's steps")
    plan, progress = options.selected_plan(args), output.Stderr()
    date = ReleaseDate(args.date or today(), args.build or 0).date
    store = None if args.to is None else open_store(args.to, plan.file.root)
    ignore = [args.out, store.folder] if store and store.folder else [args.out]
    source = describe_source(plan, ignore, progress)
    found = resolve(plan, source, read_store_state(store), date, args.build, args.prerelease)
    answer = {
        "date": date,
        "build": found.release_date.build,
        "commit": source.repository.commit if source.repository else None,
        "source_commit": source.git.commit if source.git else None,
        "dirty": is_dirty(source),
        "changed": found.changed,
        "published": found.published is not None,
        "tag": found.published.manifest.tag if found.published else None,
        "flavors": list(dict.fromkeys(job.flavor for job in plan.jobs)),
        "jobs": [job.id for job in plan.jobs],
    }
    if args.github_output:
        with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as stream:
            stream.writelines(f"{name}={_word(value)}\n" for name, value in answer.items())
    if args.json:
        output.print_json(answer)
    else:
        for name, value in answer.items():
            print(f"{name:14} {_word(value) or 'none'}")
    return 0


def _word(value: object) -> str:
    if isinstance(value, list):
        return " ".join(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
