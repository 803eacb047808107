"""Say of any wheel where it will run, and why not, with no GPU and without installing it.

NAME==VERSION fetches that version's wheels from where pip would; a URL fetches one wheel.
Given a release's folder, check its files against its manifest and signature.

examples:
  pipeline verify dist/*.whl
  pipeline verify vllm==0.18.0 --gpu H100 --platform linux_x86_64 --python 3.12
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
    add(
        "wheels",
        metavar="WHEEL",
        nargs="+",
        help="a wheel, a pattern, a folder or release, NAME==VERSION, or a wheel's URL",
    )
    add(
        "--platform",
        metavar="NAME",
        action="append",
        default=[],
        help="only the wheels for it: linux, aarch64, win_amd64, manylinux_2_28_x86_64; repeatable",
    )
    add(
        "--python",
        metavar="VERSION",
        action="append",
        default=[],
        help="only the wheels that this Python installs: 3.12, 3.14t; repeatable",
    )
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
    from pipeline.verification.inputs import Inputs
    from pipeline.wheel.filters import WheelFilter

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
    wheel_filter = WheelFilter.parse(args.platform, args.python)
    inputs = Inputs(args.wheels, output.Stderr())
    if args.key and not inputs.releases:
        raise UsageError("--key checks a release's folder, and none was given")
    # A release's wheels were gated with their recipe's waivers, so they are gated again only
    # when there is a new question to put to them.
    wheels = inputs.wheels(
        wheel_filter,
        of_releases=expected != expectation(),
        for_a_gpu=bool(expected.gpus or expected.archs),
    )
    releases = []
    if inputs.releases:
        from pipeline.release.check import check_release

        releases = [check_release(folder, key=args.key) for folder in inputs.releases]

    texts = _Texts(quiet=args.json)
    for release in releases:
        texts.print(release.text())
    reports = []
    entries = []
    for path, url in wheels:
        report = verify_wheel(path, expected)
        reports.append(report)
        if args.json:
            entries.append(report.to_json() | ({"url": url} if url else {}))
        elif args.markdown:
            texts.print(render.markdown(report))
        else:
            texts.print(render.terminal(report, output.paint))

    ok = all(each.ok for each in reports) and all(each.ok for each in releases)
    if args.json:
        checked = {"releases": [each.to_json() for each in releases]} if releases else {}
        output.print_json({"ok": ok, "wheels": entries, **checked})
    elif len(reports) > 1:
        if args.markdown:
            texts.print(render.markdown_overview(reports))
        else:
            texts.print(render.terminal_overview(reports, output.paint))
        if failed := sum(not each.ok for each in reports):
            texts.print(f"{failed} of {len(reports)} wheels failed")
    if args.github:
        _tell_github(reports)
    return 0 if ok else 1


class _Texts:
    """Prints each text as soon as it is ready, with an empty line between two."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._before = ""

    def print(self, text: str) -> None:
        if not self._quiet:
            print(self._before + text, flush=True)
            self._before = "\n"


def _tell_github(reports: list[Report]) -> None:
    from pipeline.gate import render

    for text in filter(None, map(render.annotations, reports)):
        output.Stderr().step(text)
    for report in reports:
        output.append_to_summary(render.markdown(report))
