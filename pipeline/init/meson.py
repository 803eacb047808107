"""Find the option that turns CUDA on in a meson project, by the code that its `if` guards."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pipeline.init.switches import (
    ARCH_FLAG,
    MAKES_PORTABLE,
    NAMES_CUDA,
    OTHER_PURPOSE,
    TURNS_CUDA_ON,
    BuildFacts,
    Kind,
    Switch,
)
from pipeline.init.text import read_text

_USES_CUDA = re.compile(r"(?:add_languages|dependency)\s*\([^)]*'cuda'|\.cu'|'nvcc'")
_OPTION = re.compile(r"(?s)\boption\s*\(\s*'([\w-]+)'(.*?)(?=\boption\s*\(|\Z)")
_OFF_VALUES = {"false": "true", "'disabled'": "enabled", "'auto'": "enabled"}


def read_meson(folder: Path, files: Sequence[Path], given: Mapping[str, str]) -> BuildFacts:
    """`given` holds the options that `pyproject.toml` already passes to meson."""
    scripts = [path for path in files if path.name == "meson.build"]
    text = "\n".join(_read_without_comments(path) for path in scripts)
    declarations = "\n".join(
        _read_without_comments(folder / name) for name in ("meson.options", "meson_options.txt")
    )
    facts = BuildFacts(sets_own_archs=bool(ARCH_FLAG.search(text)))
    for call in re.findall(r"dependency\s*\(([^)]*)\)", text):
        if not re.search(r"required\s*:\s*false", call):
            facts.libraries.update(re.findall(r"'(\w+)'", call))

    found = []
    for name, declaration in _OPTION.findall(declarations):
        if name in given or OTHER_PURPOSE.search(name):
            continue
        default = _default_value(declaration)
        guarded = "\n".join(_guarded_code(name, text, scripts))
        if default == "true" and "-march=native" in guarded:
            facts.common_switches.append(Switch(Kind.MESON, name, "false", MAKES_PORTABLE))
        elif default != "'cuda'" and _USES_CUDA.search(guarded):
            is_choice = re.search(r"choices\s*:\s*\[[^]]*'cuda'", declaration)
            value = "cuda" if is_choice else _OFF_VALUES.get(default)
            if value:
                found.append(Switch(Kind.MESON, name, value, TURNS_CUDA_ON))
    # The shortest name is the main switch: `cuda`, not `cuda_extras`.
    found.sort(key=lambda switch: (not NAMES_CUDA.search(switch.name), len(switch.name)))
    facts.cuda_switches = found[:1]
    facts.other_cuda_switches = found[1:]
    return facts


def _read_without_comments(path: Path) -> str:
    return re.sub(r"(?m)^\s*#.*", "", read_text(path))


def _default_value(declaration: str) -> str:
    value = re.search(r"\bvalue\s*:\s*('[^']*'|\w+)", declaration)
    if value:
        return value[1]
    if "'boolean'" in declaration:
        return "true"
    return "'auto'" if "'feature'" in declaration else ""


def _guarded_code(option: str, text: str, scripts: Sequence[Path]) -> Iterator[str]:
    """Yield the lines that use the option, and those that run only if it is on."""
    reads = rf"get_option\s*\(\s*'{re.escape(option)}'\s*\)"
    for variable in re.findall(rf"(?m)^\s*(\w+)\s*=.*{reads}", text):
        reads += rf"|\b{variable}\b"
    guards: list[bool] = []
    for line in text.splitlines():
        keyword = re.match(r"\s*(if|elif|else|endif)\b", line)
        if keyword:
            if keyword[1] != "if" and guards:
                guards.pop()
            if keyword[1] != "endif":
                is_negated = re.search(rf"\bnot\s+({reads})(?!\.disabled)", line)
                guards.append(bool(re.search(reads, line)) and not is_negated)
        elif any(guards) or re.search(rf"required\s*:\s*({reads})", line):
            yield line
            for name in re.findall(r"subdir\s*\(\s*'([^']+)'", line):
                yield from (read_text(path) for path in scripts if path.parent.match(name))
