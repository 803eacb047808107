"""Get the published wheels of the parts that the selected jobs need, and put them in --out.

The workflow runs this before it builds an addition. `pipeline release` does it by itself.

example:
  pipeline download matrix/trio.yml --from github --tag v1.0 --job '*torch2.11-torch'
"""

import argparse

from pipeline.cli import options, output
from pipeline.cli.store_options import add_store, add_tag, open_existing


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    add_tag(parser)
    options.add_job_filters(parser)
    options.add_out(parser)
    parser.set_defaults(python=[])


def run(args: argparse.Namespace) -> int:
    from pipeline.release.fetch import choose_release, fetch_wheels_of_jobs

    plan = options.selected_plan(args)
    store = open_existing(args.store, plan.file.root)
    release = choose_release(store, plan.recipe.name, args.tag)
    wheels = fetch_wheels_of_jobs(store, release, plan.needed_ids, args.out, output.Stderr())
    if args.json:
        paths = [str(wheel) for wheel in wheels]
        output.print_json({"ok": True, "tag": release.manifest.tag, "wheels": paths})
    else:
        for wheel in wheels:
            print(wheel)
    return 0
