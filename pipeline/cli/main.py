"""The `pipeline` command: finds the subcommand, and turns errors into messages and exit codes."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, NoReturn

from pipeline.cli import output
from pipeline.errors import PipelineError, UsageError, suggest

# Each command is a module of this package, with `configure(parser)` and `run(args) -> int`. The
# module's docstring is the command's help. To start quickly, only the chosen module is imported,
# and it imports its stage inside `run`.
COMMANDS = {
    "init": "write a recipe and a workflow for a project",
    "gen-matrix": "write the GitHub Actions workflow of each recipe",
    "build": "build, repair, check and test a recipe's wheels",
    "test": "run a recipe's tests on wheels that are already built",
    "verify": "show where a wheel runs, and why it fails elsewhere",
    "plan": "choose the date, number and commit of the next release",
    "release": "build and publish a dated release",
    "upload": "send a published release's files to PyPI",
    "download": "get the published wheels that a part's build needs",
    "dispatch": "start the release workflow on GitHub, and follow it",
    "hold": "keep a branch at a release's commit while the workflow builds",
    "index": "write the pip index of the published releases",
    "yank": "mark published wheels so that installers skip them",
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
    """Return the parser. It lists every command, but has only the `configured` ones' flags."""
    parser = _Parser(
        prog="pipeline",
        description="Verified, dated CUDA, CPU and macOS wheel releases from one short recipe.",
        epilog="Exit codes: 0 success, 1 a check or build failed, 2 bad usage or input.",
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
            command.add_argument("--json", action="store_true", help="print only JSON on stdout")
            command.set_defaults(run=module.run)
    return parser


def _run(words: Sequence[str]) -> int:
    if words and not words[0].startswith("-") and words[0] not in COMMANDS:
        raise UsageError(f"{words[0]!r} is not a command", suggest(words[0], COMMANDS))
    parser = make_parser(configured=words[:1])
    args = parser.parse_args(words or ["--help"])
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
    # Imports make many objects and almost no garbage. Looking for it so often costs about 20 ms.
    gc.set_threshold(50_000)
    # CI cancels a job with SIGTERM. Handle it like Ctrl-C, so that clean-up code runs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run(words)
    except PipelineError as error:
        failure = error
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Stop Python from complaining when it flushes stdout.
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
