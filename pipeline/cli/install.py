"""Pick the newest wheel that will run on this machine, check its digest, and install it.

It looks at the platform, glibc, Python, every GPU, the driver and the installed torch, which it
never replaces. When no wheel fits it exits 1, with each wheel's reason and the smallest fix.

examples:
  pipeline install saxpy --from site
  pipeline install saxpy --from https://example.github.io/saxpy/
  pipeline install 'saxpy<2' --from github:OWNER/REPO --python .venv
  pipeline install saxpy --from site --gpu B200 --gpu H100 --driver 580    # in an image build
  pipeline install saxpy --from site --gpu none --dry-run
"""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import output
from pipeline.errors import PipelineError, UsageError, suggest

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from pipeline.install.candidate import Candidate
    from pipeline.install.pick import Choice
    from pipeline.install.sources import Source
    from pipeline.machine.environment import Environment
    from pipeline.machine.target import Target

_LISTED = 25


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the package; it may have extras and versions")
    parser.add_argument(
        "--from",
        dest="source",
        metavar="SOURCE",
        required=True,
        help="a release folder, an index's URL or github:OWNER/REPO (private: set GH_TOKEN)",
    )
    parser.add_argument(
        "--python", help="the interpreter, environment or version to install into (the active one)"
    )
    parser.add_argument(
        "--gpu",
        metavar="NAME_OR_CC",
        action="append",
        default=[],
        help="choose for this GPU in place of the machine's; repeatable; `none` for the CPU wheel",
    )
    parser.add_argument(
        "--driver", metavar="VERSION", help="choose for this driver in place of the machine's"
    )
    parser.add_argument("--pre", action="store_true", help="take prereleases too")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="print the pip command and uv's lines; install nothing",
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.install.gpu_options import with_devices
    from pipeline.install.installer import missing_siblings
    from pipeline.install.pick import pick
    from pipeline.install.sources import open_source
    from pipeline.machine.environment import find_interpreter, inspect_environment

    progress = output.Stderr()
    wanted = _requirement(args.name)
    environment = inspect_environment(find_interpreter(args.python))
    target = with_devices(environment.target, args.gpu, args.driver)
    source = open_source(args.source, progress)
    candidates = _candidates(source, wanted)
    progress.step(f"choosing for {target}")
    choice = pick(candidates, target, args.pre or source.narrowed)
    document = _document(choice, target, environment)
    if not (candidate := choice.candidate):
        error = PipelineError(f"no wheel of {wanted} fits{_reasons(choice)}", choice.fix)
        output.print_error(error)
        if args.json:
            output.print_json(document | {"error": f"no wheel of {wanted} fits", "fix": choice.fix})
        return 1
    progress.step(f"chose {candidate.file}")
    for note in choice.notes:
        progress.warn(note)
    document |= _commands(candidate, environment, wanted.extras)
    published = {each.name for each in source.candidates}
    if missing := missing_siblings(candidate, published, environment, wanted.extras):
        raise PipelineError(
            f"{candidate.file} needs {missing[0]}, "
            f"which {source.name} has and pip would seek on PyPI",
            f"first run: {shlex.join(['pipeline', 'install', missing[0], '--from', source.name])}",
        )
    if not args.dry_run:
        _install(source, candidate, environment, wanted.extras)
    elif source.login:
        progress.step(f"note: {source.login}")
    if args.json:
        output.print_json(document | {"installed": not args.dry_run})
    elif args.dry_run:
        print(f"{document['command']}\n\n# or, in a uv project's pyproject.toml:\n{document['uv']}")
    else:
        print(f"installed {candidate.name} {candidate.version} into {environment.prefix}")
    return 0


def _requirement(text: str) -> Requirement:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        wanted = Requirement(text)
        if not wanted.url and not wanted.marker:
            return wanted
    except InvalidRequirement:
        pass
    raise UsageError("NAME is no package's name", "write one such as saxpy, or 'saxpy[extra]<2'")


def _candidates(source: Source, wanted: Requirement) -> list[Candidate]:
    from packaging.utils import canonicalize_name

    if not source.candidates:
        raise PipelineError(f"{source.name} has no releases", "publish one with `pipeline release`")
    named = [each for each in source.candidates if each.name == canonicalize_name(wanted.name)]
    if not named:
        names = sorted({each.name for each in source.candidates})
        raise PipelineError(f"{source.name} has no {wanted.name}", suggest(wanted.name, names))
    candidates = [
        each for each in named if wanted.specifier.contains(each.version, prereleases=True)
    ]
    if not candidates:
        newest = sorted({each.version for each in named}, key=str, reverse=True)[:_LISTED]
        raise PipelineError(
            f"{source.name} has no {wanted}", f"choose from: {', '.join(map(str, newest))}"
        )
    return candidates


def _reasons(choice: Choice) -> str:
    lines = [
        "\n    ".join([f"\n{each.candidate.file}", *each.reasons])
        for each in choice.rejected[:_LISTED]
    ]
    more = len(choice.rejected) - _LISTED
    return "".join(lines) + (f"\nand {more} more, which --json lists" if more > 0 else "")


def _document(choice: Choice, target: Target, environment: Environment) -> dict[str, object]:
    from pipeline.install.pick import code_for

    candidate = choice.candidate
    return {
        "ok": bool(candidate),
        "wheel": candidate and candidate.file,
        "version": candidate and str(candidate.version),
        "release": candidate and candidate.release,
        "url": candidate and candidate.url,
        "sha256": candidate and candidate.sha256,
        "code": candidate and code_for(candidate, target),
        "notes": choice.notes,
        "command": None,
        "uv": None,
        "installed": False,
        "target": target.to_json() | {"interpreter": str(environment.interpreter)},
        "rejected": [
            {"wheel": each.candidate.file, "reason": each.reason, "fix": each.fix}
            for each in choice.rejected
        ],
    }


def _commands(
    candidate: Candidate, environment: Environment, extras: Collection[str]
) -> dict[str, str]:
    from pipeline.install.installer import install_commands, uv_lines

    commands = install_commands(candidate, candidate.url, environment, extras)
    return {
        "command": " && ".join(map(shlex.join, commands)),
        "uv": uv_lines(candidate, candidate.url, environment.target, extras),
    }


def _install(
    source: Source, candidate: Candidate, environment: Environment, extras: Collection[str]
) -> None:
    from tempfile import TemporaryDirectory

    from pipeline.install.installer import install_commands, run_installer

    progress = output.Stderr()
    with TemporaryDirectory(prefix="pipeline-install-") as folder:
        url = source.fetch(candidate, Path(folder), progress).as_uri()
        uv, variables = "uv", {}
        if not environment.has_pip:
            from uv import find_uv_bin

            from pipeline.supply.packages import uv_variables

            uv, variables = find_uv_bin(), uv_variables()
        for command in install_commands(candidate, url, environment, extras, uv):
            run_installer(command, variables, progress)
