"""Compare the options that CMake ended with to those that the recipe asked for.

`cmake_watch.cmake` runs a copy of this file, so it stands alone: `python verdict.py REPORT`.
"""

import json
import os
import re
import sys
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

REQUEST_FILE = "request.json"
REFUSAL_FILE = "refusal.txt"
_DOUBTS_FILE = "cmake-doubts.txt"

_ON = re.compile(r"1|on|yes|true|y", re.IGNORECASE)
_OFF = re.compile(r"|0|off|no|false|n|ignore|(.*-)?notfound", re.IGNORECASE)
_PROJECT_CHOOSES = re.compile(r"auto\w*|detect|default|native|all|any|common|none", re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z][\w-]*")
# With one of these words, an option asks to do without a package, or to get it elsewhere.
_NEGATION = re.compile(
    r"(^|_)(NO|WITHOUT|DISABLE|SKIP|BUILD|BUNDLED?|VENDOR(ED)?|FETCH|DOWNLOAD|INTERNAL|BUILTIN)_",
    re.IGNORECASE,
)
_SIDE_FOLDER = re.compile(
    r"(3rd|third)[_-]?party|extern(als?)?|vendor(ed)?|_?deps|contrib|submodules"
    r"|tests?|examples?|samples?|bench(marks?)?|docs?",
    re.IGNORECASE,
)


class Verdict(IntEnum):
    KEPT = 0
    DOUBTFUL = 1
    WRONG = 2


@dataclass(frozen=True)
class FinalValue:
    """An option's value in one directory, when CMake has configured."""

    value: str
    folder: str
    """The directory's path from the top of the CMake project."""
    is_read: bool
    is_main: bool
    """False for a bundled project, or for a folder of tests. Those often get other options."""


@dataclass(frozen=True)
class Signs:
    """What else the configuration shows. `cmake_watch.cmake` uses the names of these fields."""

    macros: list[str] = field(default_factory=list)
    """The definitions that compilers will get, such as `MXNET_USE_NCCL=0`."""
    missing: list[str] = field(default_factory=list)
    """The packages that `find_package` did not find."""
    missing_quietly: list[str] = field(default_factory=list)
    present: list[str] = field(default_factory=list)
    """The packages that were found, and the project's own targets."""


def compare(asked: str, final: str) -> Verdict:
    """Judge one value. A project may tidy a path or a list, but may not choose something else."""
    if _ON.fullmatch(asked):
        return Verdict.WRONG if _OFF.fullmatch(final) else Verdict.KEPT
    if _OFF.fullmatch(asked):
        if _OFF.fullmatch(final):
            return Verdict.KEPT
        return Verdict.WRONG if _ON.fullmatch(final) else Verdict.DOUBTFUL
    if _PROJECT_CHOOSES.fullmatch(asked) or _same_text(asked, final):
        return Verdict.KEPT
    if not final or _ON.fullmatch(final):
        return Verdict.DOUBTFUL  # The project may have moved the value to another variable.
    if _OFF.fullmatch(final):
        return Verdict.WRONG
    if _WORD.fullmatch(asked) and _WORD.fullmatch(final):
        is_other_spelling = asked.lower() in final.lower() or final.lower() in asked.lower()
        return Verdict.DOUBTFUL if is_other_spelling else Verdict.WRONG
    return Verdict.DOUBTFUL


def _same_text(asked: str, final: str) -> bool:
    """Ignore case, the order and separators of a list, added items, and the spelling of a path."""

    def items(text: str) -> list[str]:
        return [os.path.normpath(item).lower() for item in re.findall(r"[^;,\s]+", text)]

    found = items(final)
    return all(
        any(other == item or other.endswith(f"/{item}") for other in found) for item in items(asked)
    )


def judge(name: str, asked: str, finals: list[FinalValue]) -> tuple[Verdict, str]:
    """Return the worst verdict among the option's directories, and a sentence about it."""
    is_read = any(final.is_read for final in finals)
    if not is_read and not any(final.value for final in finals):
        # This CMake was not given the option. It may be building one of the build's requirements.
        return Verdict.KEPT, ""
    main_project_reads_it = any(final.is_read and final.is_main for final in finals)
    worst, sentence = Verdict.KEPT, ""
    for final in finals:
        verdict = compare(asked, final.value)
        if main_project_reads_it and not final.is_main:
            verdict = min(verdict, Verdict.DOUBTFUL if final.is_read else Verdict.KEPT)
        if verdict > worst:
            ending = f"{name}={final.value}" if final.value else f"no {name}"
            place = "" if final.folder == "." else f" in {final.folder}"
            worst = verdict
            sentence = f"the recipe sets {name}={asked}, but CMake ended with {ending}{place}"
    if worst is Verdict.KEPT and _ON.fullmatch(asked) and not is_read:
        return Verdict.DOUBTFUL, f"the recipe sets {name}={asked}, but the project never reads it"
    return worst, sentence


def judge_feature(name: str, asked: str, signs: Signs) -> tuple[Verdict, str]:
    """Judge an option that has stayed on. MXNet leaves USE_NCCL on, and compiles without NCCL."""
    if not _ON.fullmatch(asked):
        return Verdict.KEPT, ""
    start = f"the recipe sets {name}={asked}, but"
    own_macros = [each for each in signs.macros if _ends_with_name(each.partition("=")[0], name)]
    if own_macros and all(macro.endswith("=0") for macro in own_macros):
        return Verdict.WRONG, f"{start} the project compiles with {own_macros[0]}"

    for package in signs.missing + signs.missing_quietly:
        if _ends_with_name(name, package) and not _NEGATION.search(name):
            # A project may look for another library next, or build a copy of its own.
            has_stand_in = any(package.lower() in each.lower() for each in signs.present)
            may_be_on = has_stand_in or own_macros or package in signs.missing_quietly
            verdict = Verdict.DOUBTFUL if may_be_on else Verdict.WRONG
            return verdict, f"{start} CMake did not find the package {package}"
    return Verdict.KEPT, ""


def _ends_with_name(text: str, name: str) -> bool:
    return f"_{text}".upper().endswith(f"_{name}".upper())


def _read_signs(report: Path) -> Signs:
    signs = Signs()
    for line in Path(f"{report}.signs").read_text(encoding="utf-8").splitlines():
        kind, text = line.split(",")
        getattr(signs, kind).extend(filter(None, os.fsdecode(bytes.fromhex(text)).split(";")))
    return signs


def read_doubts(results: Path) -> list[str]:
    """List the sentences about doubtful options that the build has written so far."""
    path = results / _DOUBTS_FILE
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return list(dict.fromkeys(lines))


def _read_report(report: Path) -> dict[str, list[FinalValue]]:
    """Return each option's final values. The report starts with the top directory."""
    finals: dict[str, list[FinalValue]] = {}
    top = None
    for line in report.read_text(encoding="utf-8").splitlines():
        name, is_read, *texts = line.split(",")
        value, directory, project = (bytes.fromhex(text).decode(errors="replace") for text in texts)
        top = top or directory
        folder = os.path.relpath(directory, top)
        is_side_folder = any(_SIDE_FOLDER.fullmatch(part) for part in Path(folder).parts)
        is_main = project == top and not is_side_folder
        finals.setdefault(name, []).append(FinalValue(value, folder, bool(is_read), is_main))
    return finals


def _describe_refusal(wrong: dict[str, str]) -> str:
    waiver = f"{{rule: cmake-option, options: [{', '.join(wrong)}], reason: WHY}}"
    lines = [f"{sentence} [cmake-option]" for sentence in wrong.values()]
    lines.append(
        "fix: a project often turns an option off when it lacks a header or a library;"
        " supply that with cuda-libs, native-deps or pip-libs."
    )
    lines.append(f"If the change does no harm, add to allow: {waiver}")
    # CMake does not wrap the lines of a message that start with a space.
    return "\n ".join(lines)


def main(report: Path, folder: Path) -> None:
    request = json.loads((folder / REQUEST_FILE).read_bytes())
    signs = _read_signs(report)
    wrong = {}
    for name, finals in _read_report(report).items():
        asked = request["options"][name]
        verdict, sentence = judge(name, asked, finals)
        if verdict is Verdict.KEPT and any(final.is_read for final in finals):
            verdict, sentence = judge_feature(name, asked, signs)
        if verdict is Verdict.WRONG:
            wrong[name] = sentence
        elif verdict is Verdict.DOUBTFUL:
            with Path(request["results"], _DOUBTS_FILE).open("a", encoding="utf-8") as doubts:
                doubts.write(f"{sentence}\n")
    if wrong:
        refusal = _describe_refusal(wrong)
        (folder / REFUSAL_FILE).write_text(refusal, encoding="utf-8")
        sys.exit(refusal)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(__file__).parent)
