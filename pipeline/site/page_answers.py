"""The front page's questions, with the answer that `install` gives to every combination.

The page's script only looks answers up, so the two cannot disagree.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from packaging.version import Version

from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import spell_driver
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.gate.findings import in_bytes
from pipeline.install.candidate import Candidate
from pipeline.install.fit import Kind, driver_floor, loads, parse_platform, system_floor
from pipeline.install.gpu_options import typical_gpu
from pipeline.install.installer import requirement, uv_lines
from pipeline.install.pick import Choice, code_for, pick
from pipeline.machine.gpus import Gpu
from pipeline.machine.target import Target, Torch

ADDRESS = "{url}"
"""Stands for a wheel's address, which only the browser can complete."""

_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
_USUAL = {"platform": "Linux x86_64", "gpu": "9.0", "python": "3.12"}
_ANY_SYSTEM = Version("9999")
_CODE = {
    Verdict.NATIVE: "cubins for this GPU",
    Verdict.JIT: "PTX for this GPU",
    Verdict.PARTIAL: "most kernels",
}


@dataclass(frozen=True)
class Question:
    key: str
    label: str
    options: dict[str, tuple[str, Any]]
    """By value in the form: its label, and what it means."""


def answers_for(candidates: Sequence[Candidate]) -> dict[str, object]:
    """For one project. `table` holds an index into `answers` for each combination, in order."""
    candidates = _contenders(candidates)
    questions = _questions(candidates)
    answers: dict[tuple[str, ...], int] = {}
    table: list[int] = []
    known: dict[Target, int] = {}
    near: dict[tuple[str, ...], list[Candidate]] = {}
    start: tuple[str, ...] = ()
    best = (False, -1)
    for values in product(*(question.options for question in questions)):
        form = dict(zip((question.key for question in questions), values, strict=True))
        target = _target(*(each.options[form[each.key]][1] for each in questions))
        if (base := (form["platform"], form["python"])) not in near:
            near[base] = _near(candidates, target)
        if target not in known:
            choice = pick(near[base], target)
            answer = _answer(choice, target)
            known[target] = answers.setdefault(answer, len(answers))
            usual = sum(form[key] == value for key, value in _USUAL.items())
            if (score := (bool(choice.candidate), usual)) > best:
                start, best = values, score
        table.append(known[target])
    texts = dict.fromkeys(text for answer in answers for text in answer)
    numbers = {text: number for number, text in enumerate(texts)}
    return {
        "name": candidates[0].name,
        "questions": [
            {
                "key": each.key,
                "label": each.label,
                "options": [[value, label] for value, (label, _) in each.options.items()],
                "start": value,
            }
            for each, value in zip(questions, start, strict=True)
        ],
        "table": table,
        "answers": [[numbers[text] for text in answer] for answer in answers],
        "texts": list(texts),
    }


def _contenders(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Less each wheel that a newer one with the same needs always beats: a year of nightlies."""
    newest: dict[str, Candidate] = {}
    for each in sorted(
        candidates, key=lambda o: (Version(o.version.public), o.date, o.build, o.file)
    ):
        runs = each.compatibility
        code = (each.cuda, each.archs, runs.gpus, runs.targets, runs.min_driver)
        host = (sorted(map(str, runs.tags)), runs.glibc, each.requires_python)
        standing = (each.prerelease, each.yanked is None)
        torch = (each.torch, each.requires_torch, each.requires_shared)
        newest[repr((code, host, standing, torch))] = each
    return list(newest.values())


def _near(candidates: Sequence[Candidate], target: Target) -> list[Candidate]:
    """The few that could win there; and a CUDA wheel, since one anywhere bars the CPU fallback."""
    near = [each for each in candidates if loads(each, target)]
    cuda = next((each for each in candidates if each.cuda and not each.prerelease), None)
    return [*near, *([cuda] if cuda and cuda not in near else [])] if near else list(candidates)


def _questions(candidates: Sequence[Candidate]) -> list[Question]:
    tags = [tag for candidate in candidates for tag in candidate.compatibility.tags]
    found = filter(None, (parse_platform(tag.platform) for tag in tags))
    platforms = {(each.system, each.machine.replace("universal2", "arm64")) for each in found}
    named = {f"3.{tag.abi[3:]}" for tag in tags if tag.abi[:3] == "cp3" and tag.abi[3:4].isdigit()}
    pythons = named | set(_PYTHONS if any(tag.abi in ("none", "abi3") for tag in tags) else ())
    return [
        Question(
            "platform",
            "Platform",
            {
                " ".join(each): (" ".join(each).replace("Darwin", "macOS"), each)
                for each in sorted(platforms or {("Linux", "x86_64")}, reverse=True)
            },
        ),
        Question("gpu", "GPU", _gpus(candidates)),
        Question("driver", "NVIDIA driver", _drivers(candidates)),
        Question(
            "python",
            "Python",
            {each: (each, each) for each in sorted(pythons or _PYTHONS, key=_python_order)},
        ),
        Question("torch", "PyTorch", _torches(candidates)),
    ]


def _python_order(name: str) -> tuple[int, str]:
    return len(name.removesuffix("t")), name


def _gpus(candidates: Sequence[Candidate]) -> dict[str, tuple[str, tuple[Gpu, ...]]]:
    options = {}
    for each in (
        sorted(GPU_NAMES, reverse=True) if any(candidate.cuda for candidate in candidates) else ()
    ):
        options[str(each)] = (f"{GPU_NAMES[each]} ({each})", (typical_gpu(each),))
    return {**options, "none": ("None: the CPU wheel", ())}


def _drivers(candidates: Sequence[Candidate]) -> dict[str, tuple[str, Version | None]]:
    """One choice for each range of drivers that get the same answers."""
    every = (
        candidate.compatibility.support_for(gpu).driver
        for candidate in candidates
        if candidate.cuda
        for gpu in GPU_NAMES
    )
    floors = sorted(set(filter(None, every)), reverse=True)
    options: dict[str, tuple[str, Version | None]] = {}
    for floor, above in zip(floors, [None, *floors], strict=False):
        limit = f", below {spell_driver(above)}" if above else ""
        options[spell_driver(floor)] = (f"{spell_driver(floor)} or newer{limit}", floor)
    return options or {"any": ("Any", None)}


def _torches(candidates: Sequence[Candidate]) -> dict[str, tuple[str, Torch | None]]:
    builds = {
        Torch(Version(candidate.torch), candidate.cuda)
        for candidate in candidates
        if candidate.torch
    }
    options: dict[str, tuple[str, Torch | None]] = {}
    for each in sorted(builds, key=lambda each: (each.version, each.cuda or ()), reverse=True):
        options[f"{each.minor}+{each.cuda.tag if each.cuda else 'cpu'}"] = (str(each), each)
    return {**options, "none": ("Not installed", None)}


def _target(
    platform: tuple[str, str],
    gpus: tuple[Gpu, ...],
    driver: Version | None,
    python: str,
    torch: Torch | None,
) -> Target:
    version = Version(f"{python.removesuffix('t')}.99")
    target = Target(*platform, _ANY_SYSTEM, version, python.endswith("t"), torch=torch)
    if gpus and target.system == "Linux":
        return replace(target, gpus=gpus, driver=driver)
    return replace(target, cpu_wanted=True)


def _answer(choice: Choice, target: Target) -> tuple[str, ...]:
    """File, address, pip command, uv lines, summary, notes. With no fit the first four are ''."""
    if not (candidate := choice.candidate):
        nearest = choice.rejected[0]
        # The other fixes speak of the command's flags.
        fits_page = nearest.kind in (Kind.DRIVER, Kind.TORCH, Kind.PYTHON) and nearest.fix
        notes = [f"the nearest, {nearest.candidate.version}, {nearest.reason}"]
        return ("", "", "", "", "No wheel fits", *notes, *([fits_page] if fits_page else []))
    facts = [
        _CODE.get(
            code_for(candidate, target) or Verdict.NONE, "CUDA" if candidate.cuda else "CPU only"
        )
    ]
    if candidate.cuda and (driver := driver_floor(candidate, target)):
        facts.append(f"driver {spell_driver(driver)} or newer")
    if floor := system_floor(candidate, target):
        facts.append(f"{'macOS' if target.system == 'Darwin' else 'glibc'} {floor} or newer")
    return (
        candidate.file,
        candidate.url,
        shlex.join(["pip", "install", requirement(candidate, ADDRESS)]),
        uv_lines(candidate, ADDRESS, replace(target, torch=None)),
        " · ".join([in_bytes(candidate.size), *facts]),
        *choice.notes,
    )
