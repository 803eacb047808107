"""Choose the newest wheel that will run on this machine, check its SHA-256, and install it.

The choice depends on the platform, glibc, Python, every GPU, the driver and the installed torch.
Your torch is never replaced. If no wheel fits, the command gives the reason for each wheel and
the smallest fix, and exits with code 1.

Wheels that pipeline did not publish are narrowed by their names. The best one is then downloaded
and checked against this machine, before it is installed.

examples:
  pipeline install saxpy --from site
  pipeline install 'trio-rmsnorm[torch]' --from site    # with the other parts that it needs
  pipeline install saxpy --from https://example.github.io/saxpy/
  pipeline install 'saxpy<2' --from github:OWNER/REPO --python .venv
  pipeline install flash-attn --from https://github.com/Dao-AILab/flash-attention/releases
  pipeline install saxpy --from site --gpu B200 --gpu H100 --driver 580    # in an image build
  pipeline install saxpy --from site --gpu none --dry-run
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from pipeline.cli import output
from pipeline.errors import PipelineError

if TYPE_CHECKING:
    from pipeline.install.command import InstallResult
    from pipeline.install.elsewhere.evidence import Evidence
    from pipeline.install.pick import Rejection

_MAX_LISTED_WHEELS = 25


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        metavar="NAME",
        nargs="?",
        help="the package or its project, with optional extras and a version range "
        "(default: the only project in SOURCE)",
    )
    parser.add_argument(
        "--from",
        dest="source",
        metavar="SOURCE",
        required=True,
        help="a folder, the URL of an index or of a page of links, a GitHub URL, or "
        "github:OWNER/REPO[@TAG] (set GH_TOKEN for a private repository)",
    )
    parser.add_argument(
        "--python",
        help="the interpreter, environment or Python version to install into "
        "(default: the active environment)",
    )
    parser.add_argument(
        "--gpu",
        metavar="NAME_OR_CC",
        action="append",
        default=[],
        help="choose for this GPU instead of this machine's GPUs; repeatable; "
        "`none` chooses the CPU wheel",
    )
    parser.add_argument(
        "--driver", metavar="VERSION", help="choose for this driver instead of the installed one"
    )
    parser.add_argument("--pre", action="store_true", help="include prereleases")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="install nothing; print the pip command and the lines for a uv project "
        "(a wheel that pipeline did not publish is still downloaded and checked)",
    )


def run(args: argparse.Namespace) -> int:
    from pipeline.install.command import InstallOptions, Outcome, install

    options = InstallOptions(
        requirement=args.name,
        source=args.source,
        python=args.python,
        gpus=tuple(args.gpu),
        driver=args.driver,
        prereleases=args.pre,
        dry_run=args.dry_run,
    )
    result = install(options, output.Stderr())

    if result.outcome is Outcome.NO_WHEEL_FITS:
        _print_no_fit(result, args.json)
        return 1
    wheel = result.choice.candidate
    assert wheel
    if args.json:
        output.print_json(_to_json(result, installed=result.outcome is Outcome.INSTALLED))
    elif result.outcome is Outcome.DRY_RUN:
        print(result.shell_command)
        print("\n# or, in a uv project's pyproject.toml:")
        print(result.uv_project_lines)
    else:
        names = ", ".join(f"{member.name} {member.version}" for member in wheel.wheels)
        print(f"installed {names} into {result.environment.prefix}")
    return 0


def _print_no_fit(result: InstallResult, as_json: bool) -> None:
    choice = result.choice
    headline = f"no wheel of {result.requirement} fits"
    lines = [headline]
    for rejection in choice.rejected[:_MAX_LISTED_WHEELS]:
        lines.append(rejection.candidate.files)
        lines += [f"    {reason}" for reason in rejection.reasons]
    unlisted = len(choice.rejected) - _MAX_LISTED_WHEELS
    if unlisted > 0:
        lines.append(f"and {unlisted} more, which --json lists")
    output.print_error(PipelineError("\n".join(lines), choice.fix))

    if as_json:
        document = _to_json(result, installed=False)
        output.print_json(document | {"error": headline, "fix": choice.fix})


def _to_json(result: InstallResult, installed: bool) -> dict[str, object]:
    wheel = result.choice.candidate
    other_parts = [
        {"wheel": each.file, "version": str(each.version), "url": each.url, "sha256": each.sha256}
        for each in (wheel.wheels[1:] if wheel else ())
    ]
    rejected = [_rejection_to_json(rejection) for rejection in result.choice.rejected]
    return {
        "ok": wheel is not None,
        "wheel": wheel.file if wheel else None,
        "version": str(wheel.version) if wheel else None,
        "release": (wheel.release or None) if wheel else None,
        "url": wheel.url if wheel else None,
        "sha256": wheel.sha256 if wheel else None,
        "with": other_parts,
        "code": result.verdict,
        "notes": result.choice.notes,
        "command": result.shell_command,
        "uv": result.uv_project_lines,
        "installed": installed,
        "target": result.target.to_json() | {"interpreter": str(result.environment.interpreter)},
        "rejected": rejected,
        "checks": _checks_to_json(result.evidence) if result.evidence else None,
    }


def _rejection_to_json(rejection: Rejection) -> dict[str, object]:
    first, *others = (wheel.file for wheel in rejection.candidate.wheels)
    entry: dict[str, object] = {"wheel": first, "reason": rejection.reason, "fix": rejection.fix}
    return entry | {"with": others} if others else entry


def _checks_to_json(evidence: Evidence) -> dict[str, object]:
    findings = [
        {"rule": each.rule, "severity": each.severity, "path": each.path, "message": each.message}
        for each in evidence.other_findings
    ]
    return {"checked": evidence.checked, "unchecked": evidence.unchecked, "findings": findings}
