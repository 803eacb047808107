"""Start a recipe's release workflow on GitHub, and follow it to its end.

It builds what is pushed, not what is in this folder. Ctrl-C stops following, not the run.

examples:
  pipeline dispatch matrix/demo.yml
  pipeline dispatch matrix/demo.yml --flavor linux-cuda --dry-run
  pipeline dispatch matrix/demo.yml --index-only -y
"""

import argparse

from pipeline.cli import options, output
from pipeline.cli.confirm import confirm
from pipeline.errors import ReleaseError, UsageError

_SWITCHES = {
    "dry-run": "the run builds and checks, and publishes nothing",
    "prerelease": "publish a prerelease",
    "accept-loss": "publish even if a GPU or a feature is lost",
    "index-only": "build nothing, and deploy the index again, as after a yank",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_recipe(parser)
    add("--to", metavar="DEST", default="github", help="github:OWNER/REPO (this clone's origin)")
    add("--ref", metavar="REF", help="the branch or tag to build (the default branch)")
    add("--flavor", metavar="F", action="append", default=[], help="only this flavor; repeatable")
    add("--build", metavar="N", type=int, help="the release's number that day (the next free one)")
    for name, text in _SWITCHES.items():
        add(f"--{name}", action="store_true", help=text)
    add("--no-follow", action="store_true", help="print the run's address and leave")
    add("-y", "--yes", action="store_true", help="do not ask first")


def run(args: argparse.Namespace) -> int:
    from pipeline.plan.jobs import make_plan
    from pipeline.plan.release_date import ReleaseDate, today
    from pipeline.plan.select import select
    from pipeline.recipe.load import load_recipe
    from pipeline.release.stores.destination import names_github
    from pipeline.release.stores.github.address import find_address
    from pipeline.release.stores.github.client import Client
    from pipeline.release.stores.github.dispatch import follow, start

    if not names_github(args.to):
        raise UsageError(f"{args.to} runs no workflows", "give --to github:OWNER/REPO")
    plan, progress = (
        select(make_plan(load_recipe(options.recipe_path(args))), args.flavor),
        output.Stderr(),
    )
    inputs = {name: "true" for name in _SWITCHES if getattr(args, name.replace("-", "_"))}
    if args.flavor:
        inputs["flavors"] = " ".join(args.flavor)
    if args.build is not None:
        inputs["build"] = str(ReleaseDate(today(), args.build).build)
    address = find_address(args.to, plan.file.root)
    if not address.token:
        raise ReleaseError(
            f"there is no token for {address.slug}", "set GH_TOKEN, or run gh auth login"
        )
    client, workflow = Client(address, progress), f"{plan.recipe.name}.yml"
    ref = args.ref or client.call("repos.get")["default_branch"]
    given = "".join(f", {name}={value}" for name, value in inputs.items())
    if not args.dry_run:
        confirm(args, f"Run {workflow} on {ref} of {address.slug}{given}?")
    started = start(client, workflow, ref, inputs)
    progress.step(f"started {started.url}")
    ended = started if args.no_follow else follow(client, started, progress)
    if not args.no_follow and ended.conclusion != "success":
        jobs = f", in {', '.join(ended.failed)}" if ended.failed else ""
        raise ReleaseError(
            f"the run ended as {ended.conclusion}{jobs}",
            f"read {ended.url}; its Re-run failed jobs goes on with the same release",
        )
    if args.json:
        output.print_json(
            {"ok": True, "run": ended.id, "url": ended.url, "conclusion": ended.conclusion}
        )
    else:
        print(f"{ended.conclusion or 'started'}: {ended.url}")
    return 0
