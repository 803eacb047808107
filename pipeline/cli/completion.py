"""Print a tab-completion script for your shell.

examples:
  eval "$(pipeline completion bash)"
  pipeline completion zsh > "${fpath[1]}/_pipeline"
"""

import argparse

from pipeline.cli import output
from pipeline.cli.main import make_parser


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"), help="the shell")


def run(args: argparse.Namespace) -> int:
    import shtab

    script = shtab.complete(make_parser(), args.shell)
    if args.json:
        output.print_json({"shell": args.shell, "script": script})
    else:
        print(script)
    return 0
