"""Upload the files of a published release that `release.pypi` chooses.

Files that PyPI already has are skipped, so running this again finishes an upload that has stopped.
A meta package goes last. Put your PyPI token in UV_PUBLISH_TOKEN.

examples:
  pipeline upload matrix/trio.yml --from site --dry-run
  pipeline upload matrix/trio.yml --from github --tag v1.0 -y
"""

import argparse
from functools import partial
from pathlib import Path

from pipeline.cli import output
from pipeline.cli.confirm import add_confirmation, confirm
from pipeline.cli.store_options import add_store, add_tag, open_recipe_and_store


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    add_tag(parser)
    parser.add_argument(
        "--stage",
        metavar="DIR",
        type=Path,
        help="write the files to DIR/first and DIR/last for another uploader, and upload nothing",
    )
    add_confirmation(parser)


def run(args: argparse.Namespace) -> int:
    from pipeline.release.pypi.upload import UploadOptions, upload

    recipe, store = open_recipe_and_store(args)
    options = UploadOptions(recipe, store, args.tag, args.stage, args.dry_run)
    result = upload(options, output.Stderr(), partial(confirm, args))

    files = "1 file" if len(result.files) == 1 else f"{len(result.files)} files"
    if not result.files:
        state, text = "unchanged", f"{result.server} lacks no file of {result.tag}"
    elif args.dry_run:
        state, text = "planned", f"would upload {files} of {result.tag} to {result.server}"
    elif args.stage:
        state, text = "staged", f"staged {files} of {result.tag} in {args.stage}"
    else:
        state, text = "uploaded", f"uploaded {files} of {result.tag} to {result.server}"
    if args.json:
        fields = {"files": result.files, "already_there": result.already_there}
        output.print_json({"ok": True, "state": state, "tag": result.tag, **fields})
    else:
        print(text)
    return 0
