"""Build a recipe's wheels and publish them as one dated release, all or nothing.

Run again, it resumes an unfinished release and leaves a finished one alone.

examples:
  pipeline release matrix/demo.yml --to site --here
  pipeline release matrix/demo.yml --to github --skip-build --dry-run
  pipeline release matrix/demo.yml --to github:acme/wheels --key release.key -y
"""

from __future__ import annotations

import argparse
import os
import platform
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import options, output
from pipeline.cli.confirm import add_confirmation, confirm
from pipeline.cli.store_options import open_store, remind_of_index

if TYPE_CHECKING:
    from pipeline.plan.release_date import ReleaseDate
    from pipeline.release.manifest import Manifest
    from pipeline.release.prepare import Request
    from pipeline.release.resolve import Resolution
    from pipeline.source.snapshot import Source


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    parser.add_argument(
        "--to", metavar="DEST", required=True, help="a folder, github or github:OWNER/REPO"
    )
    options.add_out(parser)
    options.add_release_date(parser)
    options.add_build(parser)
    add_confirmation(parser)
    for flag, text in (
        ("--skip-build", "take the wheels in --out, with their date and number"),
        ("--here", "only the jobs that this machine can build"),
        ("--prerelease", "publish apart from the releases, under pre/ in the index"),
        ("--allow-dirty", "publish uncommitted changes, and record that"),
        ("--accept-loss", "publish even if a GPU or a feature is lost"),
    ):
        parser.add_argument(flag, action="store_true", help=text)
    parser.add_argument(
        "--key", metavar="FILE", type=Path, help="sign the provenance with this P-256 PEM key"
    )
    parser.add_argument(
        "--stage", metavar="DIR", type=Path, help="write the documents here, and publish nothing"
    )
    parser.add_argument(
        "--attestation", metavar="FILE", help="add actions/attest's bundle for the staged files"
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.release import prepare
    from pipeline.release.manifest import Release

    request, progress = _request(args), output.Stderr()
    store = request.store
    ready: prepare.PreparedRelease | Release | None = None
    if not args.skip_build:
        with prepare.take_snapshot(request, progress) as source:
            resolution = prepare.begin(request, source.record)
            if not (ready := resolution.published):
                _show_jobs(request, resolution)
                prepare.require_buildable(request.plan.jobs, platform.system(), platform.machine())
                if args.dry_run:
                    return _report_plan(args, request, resolution)
                if not args.stage:
                    confirm(args, f"Build and publish to {store.name}?")
                _build(args, request, source, resolution.release_date)
    ready = ready or prepare.prepare(request, progress)

    if isinstance(ready, Release):
        manifest, state = ready.manifest, "unchanged"
    else:
        manifest, state = ready.contents.manifest, "planned"
        _show_release(manifest, store.name)
    if args.dry_run:
        pass
    elif args.stage:
        prepare.stage(ready, args.stage)
        state = "staged"
    elif isinstance(ready, Release):
        store.refresh()
    else:
        if args.skip_build:
            confirm(args, f"Publish {manifest.tag} to {store.name}?")
        state = "published" if store.publish(ready.contents, ready.latest) else "unchanged"
        output.append_to_summary(f"# {manifest.tag}\n\n{ready.contents.notes}")
    return _report(args, request, manifest, state)


def _request(args: argparse.Namespace) -> Request:
    from pipeline.release.prepare import Request

    plan = options.selected_plan(args)
    if args.here:
        plan = options.here(plan)
    if not args.skip_build:
        from pipeline.build.run import with_installed_torch

        # Another torch makes another release of the same commit.
        given = options.interpreters(args)
        plan = replace(plan, jobs=tuple(with_installed_torch(job, given) for job in plan.jobs))
    return Request(
        plan=plan,
        store=open_store(args.to, plan.file.root, plan.recipe.release.index_url),
        out=args.out,
        date=args.date,
        build=args.build,
        prerelease=args.prerelease,
        allow_dirty=args.allow_dirty,
        accept_loss=args.accept_loss,
        key=args.key,
        attestation=Path(args.attestation) if args.attestation else None,
        stage=args.stage,
        skip_build=args.skip_build,
    )


def _show_jobs(request: Request, resolution: Resolution) -> None:
    say, repository = output.Stderr().step, resolution.source.repository
    origin = f"commit {repository.commit[:12]}" if repository else "no commit"
    say(
        f"{request.plan.recipe.name} {resolution.release_date}, "
        f"of {origin}, to {request.store.name}:"
    )
    for job in request.plan.jobs:
        say(f"  {job.id}  Python {job.python_list}  {job.archs}".rstrip())


def _build(
    args: argparse.Namespace, request: Request, source: Source, release_date: ReleaseDate
) -> None:
    from pipeline.build.run import each_job

    list(each_job(request.plan, source, release_date, options.build_options(args), output.Stderr()))


def _show_release(manifest: Manifest, destination: str) -> None:
    from pipeline.gate.findings import in_bytes
    from pipeline.release.diff import change_lines

    say = output.Stderr().step
    origin = f"commit {manifest.commit[:12]}" if manifest.commit else "no commit"
    say(f"{manifest.tag}, of {origin}{' (dirty)' * manifest.dirty}, to {destination}:")
    for wheel in manifest.wheels:
        say(f"  {wheel.file}  {in_bytes(wheel.size)}")
    if manifest.changes:
        say("\n  ".join([f"since {manifest.previous}:", *change_lines(manifest.changes)]))


def _report_plan(args: argparse.Namespace, request: Request, resolution: Resolution) -> int:
    release_date, jobs = resolution.release_date, [job.id for job in request.plan.jobs]
    if args.json:
        output.print_json(
            {"ok": True, "state": "planned", "date": release_date.date, "build": release_date.build}
            | {"jobs": jobs, "tag": None, "indexes": {}, "manifest": None}
        )
    else:
        print(
            f"would build and publish {request.plan.recipe.name} {release_date}: {', '.join(jobs)}"
        )
    return 0


def _report(args: argparse.Namespace, request: Request, manifest: Manifest, state: str) -> int:
    from pipeline.release.notes import install_commands
    from pipeline.release.prepare import site_url

    store = request.store
    site = site_url(request)
    if args.json:
        indexes = {w.channel: f"{site}/{manifest.index_path(w)}/" for w in manifest.wheels if site}
        output.print_json(
            {"ok": True, "state": state, "date": manifest.date, "build": manifest.build}
            | {"jobs": list(dict.fromkeys(wheel.job for wheel in manifest.wheels))}
            | {
                "tag": manifest.tag,
                "indexes": indexes,
                "manifest": manifest.model_dump(mode="json"),
            }
        )
        return 0
    lines = {
        "planned": f"would publish {manifest.tag} to {store.name}",
        "staged": f"staged {manifest.tag} in {args.stage}; nothing was published",
        "unchanged": f"{manifest.tag} is already published to {store.name}; nothing changed",
        "published": f"published {manifest.tag} to {store.name}",
    }
    print(lines[state])
    if state == "published":
        for command in install_commands(manifest, site, store.name):
            print(f"  {command}")
        if not os.environ.get("GITHUB_ACTIONS"):
            remind_of_index(args, request.plan.recipe, store)
    return 0
