"""Choose the date, build number and commit of the next release, so several machines can build it.

This runs none of the project's code and changes nothing. A read-only token is enough.

examples:
  pipeline plan matrix/demo.yml --to site
  pipeline plan matrix/demo.yml --to github --json
  pipeline plan matrix/demo.yml --to github --missing
"""

from __future__ import annotations

import argparse
import json
from functools import partial
from typing import TYPE_CHECKING

from pipeline.cli import options, output
from pipeline.cli.each_recipe import run_for_each_recipe
from pipeline.cli.store_options import open_store
from pipeline.errors import ReleaseError, UsageError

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
    options.add_missing(parser)
    options.add_skip_pypi(parser)
    options.add_github_output(parser, "the result")


def run(args: argparse.Namespace) -> int:
    options.check_github_output(args)
    if args.missing and args.to is None:
        raise UsageError("--missing needs to know where the releases are", "pass --to")
    options.check_missing(args)
    options.require_one_recipe(args, "tag")
    plans = options.plans_to_release(args)
    return run_for_each_recipe(args, plans, partial(_plan, args))


def _plan(args: argparse.Namespace, plan: Plan) -> dict[str, object]:
    from pipeline.plan.release_date import ReleaseDate, today
    from pipeline.release.additions import find_signer_change
    from pipeline.release.plan import PlanOptions, plan_release
    from pipeline.workflow.matrices import planned_matrices

    plan_options = PlanOptions(
        plan=plan,
        store=None if args.to is None else open_store(args.to, plan.file.root),
        out=args.out,
        date=ReleaseDate(args.date or today(), args.build or 0).date,  # It checks both flags.
        build=args.build,
        prerelease=args.prerelease,
        missing=args.missing,
        tag=args.tag,
        skip_failed=args.skip_failed,
    )
    resolution = plan_release(plan_options, output.Stderr())

    fields = _to_json(resolution)
    if args.github_output:
        # A workflow has no key, and nobody reads its warnings.
        base = resolution.base if resolution.plan.jobs else None
        if base and (problem := find_signer_change(base, None)):
            raise ReleaseError(problem, "run pipeline release --missing yourself, with --key")
        outputs = fields | {"matrices": json.dumps(planned_matrices(resolution.plan))}
        output.append_to_outputs({name: _to_text(value) for name, value in outputs.items()})
    if not args.json:
        for name, value in fields.items():
            if name != "pins":
                print(f"{name:14} {_to_text(value) or 'none'}")
    return fields


def _to_json(resolution: Resolution) -> dict[str, object]:
    from pipeline.release.pins import make_pins
    from pipeline.release.resolve import is_dirty

    plan, source, published = resolution.plan, resolution.source, resolution.published
    release = published or resolution.base
    return {
        "date": resolution.release_date.date,
        "build": resolution.release_date.build,
        "commit": source.repository.commit if source.repository else None,
        "source_commit": source.git.commit if source.git else None,
        "dirty": is_dirty(source),
        "changed": resolution.changed,
        "published": published is not None,
        "tag": release.manifest.tag if release else None,
        "flavors": list(dict.fromkeys(job.flavor for job in plan.jobs)),
        "jobs": [job.id for job in plan.jobs],
        "pins": make_pins(plan, resolution.base, resolution.version_rules).model_dump_json(),
    }


def _to_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return " ".join(value)
    return str(value)
