"""Say of any wheel where it will run, and why not, with no GPU and without installing it.

Given a release's folder, check its files against its manifest and signature.

examples:
  pipeline verify dist/*.whl
  pipeline verify x.whl --archs "8.0;9.0;12.0+PTX"
  pipeline verify x.whl --gpu H100 --gpu "rtx 5090" --driver 580
  pipeline verify x.whl --recipe matrix/demo.yml --job linux-cuda-x86_64-cu130
  pipeline verify site/releases/TAG --key release.pub
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.cli import output
from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.gate.report import Report


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("wheels", metavar="WHEEL", nargs="+", help="a wheel, a pattern, or a folder or release")
    add("--archs", metavar="LIST", help="demand these cubins, and PTX for +PTX")
    add(
        "--gpu",
        metavar="NAME_OR_CC",
        action="append",
        default=[],
        help="demand that it runs on this GPU: 9.0, sm_90, H100, 'rtx 5090', spark; repeatable",
    )
    add("--driver", metavar="VERSION", help="demand that it runs with this driver: 580, 580.65.06")
    add("--max-size", metavar="SIZE", help="demand that it is no larger: 100MB")
    add(
        "--alternatives",
        metavar="PATTERN",
        action="append",
        default=[],
        help="libraries of which only one is loaded, so that the best counts; repeatable",
    )
    add("--recipe", metavar="FILE", type=Path, help="demand all that a job of this recipe promises")
    add("--job", metavar="ID", help="that job, where the recipe has several")
    add("--key", metavar="FILE", type=Path, help="the public key that signed a release's folder")
    add("--markdown", action="store_true", help="print Markdown")
    add("--github", action="store_true", help="also write a workflow's annotations and summary")


def run(args: argparse.Namespace) -> int:
    from pipeline.api import expectation
    from pipeline.gate import render
    from pipeline.gate.verify import verify_wheel

    if args.json and args.markdown:
        raise UsageError("--json and --markdown are two formats for one report", "give one")
    expected = expectation(
        archs=args.archs,
        gpus=args.gpu,
        driver=args.driver,
        max_size=args.max_size,
        alternatives=args.alternatives,
        recipe=args.recipe,
        job=args.job,
    )
    paths = [each for word in args.wheels for path in _expand(word) for each in _releases(path)]
    folders = [path for path in paths if _is_release(path)]
    if args.key and not folders:
        raise UsageError("--key checks a release's folder, and none was given")
    releases = []
    if folders:
        from pipeline.release.check import check_release

        releases = [check_release(folder, key=args.key) for folder in folders]
    # A release's wheels were gated with their recipe's waivers, so they are gated again only
    # when there is a new question to put to them.
    gated = [path for path in paths if path not in folders or expected != expectation()]
    reports = [verify_wheel(wheel, expected) for path in gated for wheel in _wheels(path)]

    ok = all(each.ok for each in reports) and all(each.ok for each in releases)
    if args.json:
        checked = {"releases": [each.to_json() for each in releases]} if releases else {}
        output.print_json({"ok": ok, "wheels": [each.to_json() for each in reports], **checked})
    else:
        texts = [
            render.markdown(each) if args.markdown else render.terminal(each, output.paint)
            for each in reports
        ]
        failed = sum(not each.ok for each in reports)
        tally = [f"{failed} of {len(reports)} wheels failed"] if failed and len(reports) > 1 else []
        print("\n\n".join([*(each.text() for each in releases), *texts, *tally]))
    if args.github:
        _tell_github(reports)
    return 0 if ok else 1


def _expand(word: str) -> list[Path]:
    """A pattern that no shell has expanded, as on Windows or in a workflow's input."""
    if Path(word).exists() or "*" not in word:
        return [Path(word)]
    from glob import glob

    if found := glob(word, recursive=True):  # noqa: PTH207 - the pattern may be absolute
        return sorted(map(Path, found))
    raise UsageError(f"no file matches {word}", "build the wheels first, or correct the pattern")


def _is_release(path: Path) -> bool:
    return any((path / name).is_file() for name in ("manifest.json", "SHA256SUMS"))


def _releases(path: Path) -> list[Path]:
    """A release's destination stands for the releases in it."""
    folder = path if path.name == "releases" else path / "releases"
    return sorted(filter(_is_release, folder.glob("*"))) or [path]


def _wheels(path: Path) -> list[Path]:
    found = sorted(path.rglob("*.whl")) if path.is_dir() else [path]
    if not found:
        raise UsageError(f"{path} holds no wheel and no release")
    return found


def _tell_github(reports: list[Report]) -> None:
    from pipeline.gate import render

    for text in filter(None, map(render.annotations, reports)):
        output.Stderr().step(text)
    for report in reports:
        output.append_to_summary(render.markdown(report))
