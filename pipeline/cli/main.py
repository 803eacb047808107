"""The `pipeline` command: finds the subcommand, and turns errors into messages and exit codes."""

import argparse
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, NoReturn

from pipeline.cli import output
from pipeline.errors import PipelineError, UsageError, suggest

# Each is the module of that name in this package, with `configure(parser)` and `run(args) -> int`;
# its docstring is its help. Only the chosen one is imported, and it imports what it needs in `run`.
COMMANDS = {
    "init": "write a recipe and a workflow for a project",
    "gen-matrix": "write the GitHub Actions workflow of each recipe",
    "build": "build, repair, gate and test a recipe's wheels",
    "test": "run a recipe's tests on wheels that are already built",
    "verify": "say where a wheel runs, and why not",
    "plan": "fix the date, number and commit of the next release",
    "release": "build and publish a dated release",
    "dispatch": "start the release workflow on GitHub, and follow it",
    "index": "write the static index of published releases",
    "yank": "mark published wheels as not to be installed",
    "prune": "delete old prereleases",
    "diff": "show what changed between two wheels or releases",
    "doctor": "check a machine, or explain a failed build or import",
    "install": "install the wheel that fits this machine",
    "cache": "show what the cache holds, or clean it",
    "schema": "print the JSON Schema of recipes",
    "completion": "print a shell's completion script",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"see {self.prog} --help")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("pipeline", version("cuda-wheel-pipeline"))
        parser.exit()


def make_parser(configured: Iterable[str] = COMMANDS) -> argparse.ArgumentParser:
    """The whole command line, with the flags of the `configured` commands."""
    parser = _Parser(
        prog="pipeline",
        description="Verified, dated CUDA, CPU and macOS wheel releases from one short recipe.",
        epilog="Exit codes: 0 done, 1 the answer is no, 2 the question was bad.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name in configured:
            module = import_module(f"pipeline.cli.{name.replace('-', '_')}")
            command.description = module.__doc__
            module.configure(command)
            command.add_argument("--json", action="store_true", help="print JSON alone on stdout")
            command.set_defaults(run=module.run)
    return parser


def _run(words: Sequence[str]) -> int:
    if words and not words[0].startswith("-") and words[0] not in COMMANDS:
        raise UsageError(f"{words[0]!r} is no command", suggest(words[0], COMMANDS))
    args = make_parser(words[:1]).parse_args(words or ["--help"])
    code: int = args.run(args)
    sys.stdout.flush()
    return code


def _unexpected(error: Exception) -> PipelineError:
    """Save the traceback of a bug, and return a short error that says where it is."""
    import tempfile
    import traceback

    from pipeline.doctor.redact import redact

    with tempfile.NamedTemporaryFile(
        "w", errors="backslashreplace", prefix="pipeline-crash-", suffix=".txt", delete=False
    ) as saved:
        saved.write(redact("".join(traceback.format_exception(error))))
    summary = redact(f"{type(error).__name__}: {error}").splitlines()[0][:200]
    return PipelineError(
        f"pipeline stopped unexpectedly: {summary}",
        f"this is a bug; please report it with the traceback, which is saved in {saved.name}",
    )


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    # A cancelled job cleans up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run(words)
    except PipelineError as error:
        failure = error
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        kind = UsageError if isinstance(error, FileNotFoundError) else PipelineError
        failure = kind(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        failure = _unexpected(error)
    output.print_error(failure)
    if "--json" in words:
        output.print_json({"ok": False, "error": failure.message, "fix": failure.fix})
    return failure.exit_code
