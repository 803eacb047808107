"""Build a recipe's wheels and publish them as one release: all of them, or none.

If you run it again, it resumes an unfinished release. It never changes a published wheel.

examples:
  pipeline release matrix/demo.yml --to site --here
  pipeline release matrix/demo.yml --to github --skip-build --dry-run
  pipeline release matrix/demo.yml --to github --here --rehearse ../rehearsal
  pipeline release matrix/demo.yml --to github:acme/wheels --key release.key -y
  pipeline release matrix/*.yml --to github --missing --dry-run
"""

from __future__ import annotations

import argparse
import os
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import options, output
from pipeline.cli.confirm import add_confirmation, confirm
from pipeline.cli.each_recipe import run_for_each_recipe
from pipeline.cli.store_options import open_store, remind_to_deploy_index
from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.plan.job import Plan
    from pipeline.release.options import ReleaseOptions
    from pipeline.release.publish import ReleaseResult


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    parser.add_argument(
        "--to",
        metavar="DEST",
        required=True,
        help="where to publish: a folder, github or github:OWNER/REPO",
    )
    options.add_out(parser)
    options.add_release_date(parser)
    options.add_missing(parser)
    options.add_skip_pypi(parser)
    options.add_github_output(parser, "the tag")
    options.add_build(parser)
    options.add_keep_going(parser)
    add_confirmation(parser)
    for flag, text in (
        ("--skip-build", "publish the wheels in --out, with their date and build number"),
        ("--here", "release only the jobs that this machine can build"),
        ("--prerelease", "publish a prerelease, which goes under pre/ in the index"),
        ("--allow-dirty", "publish even with uncommitted changes; the release records that"),
        ("--accept-loss", "publish even if the new wheels lose a GPU or a feature"),
    ):
        parser.add_argument(flag, action="store_true", help=text)
    parser.add_argument(
        "--key", metavar="FILE", type=Path, help="sign the provenance with this P-256 PEM key"
    )
    parser.add_argument(
        "--rehearse",
        metavar="DIR",
        type=Path,
        help="build, check and write all the release's files to this new folder; publish nothing",
    )
    parser.add_argument(
        "--stage",
        metavar="DIR",
        type=Path,
        help="write every file except the wheels to this folder, and publish nothing",
    )
    parser.add_argument(
        "--attestation",
        metavar="FILE",
        help="add the bundle that actions/attest made for the staged files",
    )


def run(args: argparse.Namespace) -> int:
    options.check_missing(args)
    options.check_github_output(args)
    options.require_one_recipe(args, "tag", "stage", "rehearse", "attestation")
    if args.rehearse and (args.stage or args.dry_run):
        other = "--stage" if args.stage else "--dry-run"
        raise UsageError(f"--rehearse cannot be used with {other}", "pass only one of them")
    plans = options.plans_to_release(args)
    if args.here:
        plans = options.here(plans)
    return run_for_each_recipe(args, plans, partial(_release, args), args.keep_going)


def _release(args: argparse.Namespace, plan: Plan) -> dict[str, object]:
    from pipeline.release.publish import Outcome, release

    release_options = _read_options(args, plan)
    result = release(release_options, output.Stderr(), partial(confirm, args))

    if result.contents and result.outcome in (Outcome.PUBLISHED, Outcome.UNCHANGED):
        output.append_to_summary(f"# {result.contents.manifest.tag}\n\n{result.contents.notes}")
    if args.github_output and result.manifest:
        output.append_to_outputs({"tag": result.manifest.tag})
    if not args.json:
        _print_text(release_options, result)
        if result.outcome is Outcome.PUBLISHED and not os.environ.get("GITHUB_ACTIONS"):
            remind_to_deploy_index(plan.file.path, plan.recipe, release_options.store)
            _remind_to_upload(plan, result, args.to)
    return _to_json(release_options, result)


def _remind_to_upload(plan: Plan, result: ReleaseResult, store: str) -> None:
    from pipeline.release.pypi.files import list_files

    if result.manifest and list_files(result.manifest):
        words = ["pipeline", "upload", str(plan.file.path), "--from", store]
        command = shlex.join([*words, "--tag", result.manifest.tag])
        output.Stderr().step(f"to upload its files for PyPI, run: {command}")


def _read_options(args: argparse.Namespace, plan: Plan) -> ReleaseOptions:
    from pipeline.release.options import ReleaseOptions
    from pipeline.release.pins import read_pins

    pins = read_pins()
    pinned_tag = pins.base.tag if pins and pins.base else None
    build_options = None
    if not args.skip_build:
        from pipeline.build.engines.choose import with_installed_torch

        build_options = options.build_options(args)
        # The same commit with another torch is another release, so the plan needs the version.
        jobs = [
            with_installed_torch(job, args.engine, build_options.interpreters, output.Stderr())
            for job in plan.jobs
        ]
        plan = replace(plan, jobs=tuple(jobs))
    return ReleaseOptions(
        plan=plan,
        store=open_store(args.to, plan.file.root, plan.recipe.release.index_url),
        out=args.out,
        build_options=build_options,
        date=args.date,
        build=args.build,
        prerelease=args.prerelease,
        missing=args.missing or bool(pinned_tag),
        tag=args.tag or pinned_tag,
        keep_going=args.keep_going or plan.recipe.release.keep_going,
        skip_failed=args.skip_failed,
        allow_dirty=args.allow_dirty,
        accept_loss=args.accept_loss,
        key=args.key,
        # An empty value means that there is no attestation.
        attestation=Path(args.attestation) if args.attestation else None,
        stage=args.rehearse or args.stage,
        is_rehearsal=bool(args.rehearse),
        dry_run=args.dry_run,
    )


def _to_json(release_options: ReleaseOptions, result: ReleaseResult) -> dict[str, object]:
    manifest = result.manifest
    indexes = {}
    if manifest:
        jobs = list(dict.fromkeys(wheel.job for wheel in manifest.wheels))
        site = release_options.site_url()
        if site:
            for wheel in manifest.wheels:
                indexes[wheel.channel] = f"{site}/{manifest.index_path(wheel)}/"
    else:
        jobs = [job.id for job in result.jobs]
    return {
        # With --skip-build, the command that built the job has already reported its failure.
        "ok": release_options.skip_build or not result.failed,
        "state": result.outcome,
        "date": result.release_date.date,
        "build": result.release_date.build,
        "jobs": jobs,
        "pythons": {job.id: list(map(str, job.python)) for job in result.jobs},
        "failed": result.failed,
        "tag": manifest.tag if manifest else result.base_tag,
        "indexes": indexes,
        "manifest": manifest.model_dump(mode="json") if manifest else None,
    }


def _print_text(release_options: ReleaseOptions, result: ReleaseResult) -> None:
    from pipeline.release.notes import install_commands
    from pipeline.release.publish import Outcome

    plan, destination, manifest = release_options.plan, release_options.store.name, result.manifest
    if manifest is None:
        _print_planned_jobs(plan, result)
        return
    subject = manifest.tag
    if result.base_tag:
        noun = "wheel" if len(manifest.wheels) == 1 else "wheels"
        subject = f"{len(manifest.wheels)} more {noun} of {manifest.tag}"
    match result.outcome:
        case Outcome.PLANNED:
            print(f"would publish {subject} to {destination}")
        case Outcome.STAGED:
            print(f"staged {subject} in {release_options.stage}; nothing was published")
        case Outcome.REHEARSED:
            print(f"rehearsed {subject} in {release_options.stage}; nothing was published")
            print("  to publish these wheels, pass --skip-build in place of --rehearse")
        case Outcome.UNCHANGED if release_options.missing:
            print(f"there is nothing to add to {manifest.tag}")
        case Outcome.UNCHANGED:
            print(f"{manifest.tag} is already published to {destination}; nothing changed")
        case Outcome.PUBLISHED:
            print(f"published {subject} to {destination}")
            for command in install_commands(manifest, release_options.site_url(), destination):
                print(f"  {command}")
    if result.failed:
        print(f"{manifest.tag} lacks {', '.join(result.failed)}; --missing builds them again")


def _print_planned_jobs(plan: Plan, result: ReleaseResult) -> None:
    if not result.jobs:
        print("there is nothing to build")
    elif result.base_tag:
        print(f"would build and add to {result.base_tag}:")
        for job in result.jobs:
            print(f"  {job.id}  Python {job.python_list}")
    else:
        jobs = ", ".join(job.id for job in result.jobs)
        print(f"would build and publish {plan.recipe.name} {result.release_date}: {jobs}")
