"""List the commands that CMake would run for a project, on Linux with GCC and a CUDA toolkit.

This follows variables, conditions, functions and subfolders. It starts no program and writes no
file, so a value that only a program could give is empty. The answer is a good guess, not a proof.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.init.cmake.conditions import Condition
from pipeline.init.cmake.syntax import Argument, Command, parse_cmake
from pipeline.init.text import read_text

GIVEN_ARCHS = "89-real"
"""Stands for the recipe's archs, which every build passes to CMake."""

_MACHINE = {
    "UNIX": "1",
    "LINUX": "1",
    "CMAKE_VERSION": "3.31.0",
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_SYSTEM_NAME": "Linux",
    "CMAKE_SYSTEM_PROCESSOR": "x86_64",
    "CMAKE_HOST_SYSTEM_NAME": "Linux",
    "CMAKE_HOST_SYSTEM_PROCESSOR": "x86_64",
    "CMAKE_SIZEOF_VOID_P": "8",
    "CMAKE_COMPILER_IS_GNUCXX": "1",
    "CMAKE_C_COMPILER_ID": "GNU",
    "CMAKE_CXX_COMPILER_ID": "GNU",
    "CMAKE_CXX_COMPILER_VERSION": "13.3.0",
    "CMAKE_CUDA_COMPILER": "nvcc",
    "CMAKE_CUDA_COMPILER_ID": "NVIDIA",
    "CMAKE_CUDA_COMPILER_VERSION": "13.0.0",
    "CMAKE_CUDA_ARCHITECTURES": GIVEN_ARCHS,
    "CUDAToolkit_VERSION": "13.0.0",
    "CUDAToolkit_VERSION_MAJOR": "13",
    "CUDA_VERSION": "13.0",
    "CUDA_VERSION_MAJOR": "13",
    "ENV{CUDAARCHS}": GIVEN_ARCHS,
    "ENV{CUDA_HOME}": "cuda",
    "ENV{CUDA_PATH}": "cuda",
}
_ALWAYS_FOUND = re.compile(r"(?i)cuda(toolkit)?|python.*|torch|openmp|threads|pybind11|nanobind")
_REFERENCE = re.compile(r"\$(ENV)?\{([^${}]*)\}")
# These limits end a project whose recursion or growth depends on a value that we do not have.
_MAX_DEPTH = 40
_MAX_CALLS = 200_000
_MAX_VALUE_LENGTH = 500_000


@dataclass(frozen=True)
class Call:
    """A command that ran, with its variables replaced by their values."""

    name: str
    arguments: list[str]
    folder: Path

    @property
    def text(self) -> str:
        return " ".join(self.arguments)


@dataclass
class Trace:
    calls: list[Call] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    """The options that the project declares, with their values, in order."""
    undeclared: dict[str, None] = field(default_factory=dict)
    """The names that conditions tested while they had no value, in order."""
    folders: set[Path] = field(default_factory=set)
    """The folders whose `CMakeLists.txt` ran."""


class CMakeProject:
    """Traces one project many times, and parses each file once."""

    def __init__(self, folder: Path, defines: Mapping[str, str]) -> None:
        self.folder = folder
        self._defines = defines
        self._parsed: dict[Path, list[Command]] = {}

    def trace(self, defines: Mapping[str, str]) -> Trace:
        top = {"CMAKE_SOURCE_DIR": str(self.folder)}
        run = _Run(self._parse, {**_MACHINE, **top, **self._defines, **defines})
        run.enter_folder(self.folder)
        return run.trace

    def _parse(self, path: Path) -> list[Command]:
        if path not in self._parsed:
            self._parsed[path] = parse_cmake(read_text(path))
        return self._parsed[path]


class _Run:
    def __init__(self, parse: Callable[[Path], list[Command]], cache: dict[str, str]) -> None:
        self.trace = Trace()
        self._parse = parse
        self._cache = cache
        self._scopes: list[dict[str, str]] = [{}]
        self._functions: dict[str, Command] = {}
        self._running: set[str] = set()
        self._targets: set[str] = set()
        self._folder = Path()
        self._depth = 0
        self._condition = Condition(self._test_variable, self._exists)

    def enter_folder(self, folder: Path) -> None:
        if folder in self.trace.folders or not _is_file(folder / "CMakeLists.txt"):
            return
        self.trace.folders.add(folder)
        outer = self._folder
        self._folder = folder
        self._scopes.append(self._variables | {"CMAKE_CURRENT_SOURCE_DIR": str(folder)})
        self._run_file(folder / "CMakeLists.txt")
        self._scopes.pop()
        self._folder = outer

    @property
    def _variables(self) -> dict[str, str]:
        return self._scopes[-1]

    def _get(self, name: str) -> str | None:
        return self._variables.get(name, self._cache.get(name))

    def _items(self, name: str) -> list[str]:
        return [item for item in (self._get(name) or "").split(";") if item]

    def _test_variable(self, name: str) -> str | None:
        value = self._get(name)
        if value is None:
            self.trace.undeclared[name] = None
        return value

    def _exists(self, name: str) -> bool:
        return name in self._targets or name.lower() in self._functions

    def _path(self, text: str) -> Path:
        return Path(os.path.normpath(self._folder / text))

    def _expand(self, arguments: list[Argument]) -> list[Argument]:
        def value_of(reference: re.Match[str]) -> str:
            name = f"ENV{{{reference[2]}}}" if reference[1] else reference[2]
            return self._get(name) or ""

        expanded = []
        for argument in arguments:
            text = argument.text
            for _ in range(3):  # References can be nested: ${${name}_DIR}.
                text = _REFERENCE.sub(value_of, text)[:_MAX_VALUE_LENGTH]
            if argument.quoted:
                expanded.append(Argument(text, quoted=True))
            else:
                expanded += [Argument(item) for item in text.split(";") if item]
        return expanded

    def _run_file(self, path: Path) -> None:
        outer = self._get("CMAKE_CURRENT_LIST_DIR") or ""
        self._variables["CMAKE_CURRENT_LIST_DIR"] = str(path.parent)
        self._run_block(self._parse(path))
        self._variables["CMAKE_CURRENT_LIST_DIR"] = outer

    def _run_block(self, commands: list[Command]) -> str | None:
        """Run the commands. If `return`, `break` or `continue` ends them, return that word."""
        if self._depth > _MAX_DEPTH or len(self.trace.calls) > _MAX_CALLS:
            return "return"
        self._depth += 1
        jump = None
        for command in commands:
            jump = self._run_command(command)
            if jump:
                break
        self._depth -= 1
        return jump

    def _run_command(self, command: Command) -> str | None:
        if command.name in ("return", "break", "continue"):
            return command.name
        if command.name == "if":
            for branch in [command, *command.branches]:
                if branch.name == "else" or self._condition.holds(self._expand(branch.arguments)):
                    return self._run_block(branch.body)
            return None

        arguments = [argument.text for argument in self._expand(command.arguments)]
        self.trace.calls.append(Call(command.name, arguments, self._folder))
        if command.name in self._functions:
            # A recursion often ends on a value that we do not have, so do not follow it.
            if command.name not in self._running:
                self._running.add(command.name)
                self._call(self._functions[command.name], arguments)
                self._running.remove(command.name)
        elif not arguments:
            pass
        elif command.name in ("function", "macro"):
            self._functions[arguments[0].lower()] = command
        elif command.name == "foreach":
            return self._loop(command, arguments[0], arguments[1:])
        else:
            self._run_built_in(command.name, arguments)
        return None

    def _call(self, function: Command, arguments: list[str]) -> None:
        names = [argument.text for argument in function.arguments[1:]]
        values = dict(zip(names, arguments, strict=False))
        values |= {f"ARGV{index}": value for index, value in enumerate(arguments)}
        values |= {"ARGV": ";".join(arguments), "ARGN": ";".join(arguments[len(names) :])}
        if function.name == "macro":
            self._variables.update(values)
            self._run_block(function.body)
        else:
            self._scopes.append(self._variables | values)
            self._run_block(function.body)
            self._scopes.pop()

    def _loop(self, loop: Command, variable: str, words: list[str]) -> str | None:
        items = words
        if words[:2] == ["IN", "LISTS"]:
            items = ";".join(self._get(name) or "" for name in words[2:]).split(";")
        elif words[:2] == ["IN", "ITEMS"]:
            items = words[2:]
        for item in filter(None, items):
            self._variables[variable] = item
            jump = self._run_block(loop.body)
            if jump == "return":
                return jump
            if jump == "break":
                break
        return None

    def _run_built_in(self, command: str, arguments: list[str]) -> None:
        match [command, *arguments]:
            case ["option", name, *rest]:
                self._declare(name, rest[1] if len(rest) > 1 else "OFF")
            case ["cmake_dependent_option", name, _, default, conditions, otherwise]:
                words = re.findall(r"[()]|[^\s()\"]+", conditions.replace(";", " AND "))
                if self._condition.holds([Argument(word) for word in words]):
                    self._declare(name, default)
                else:
                    self._variables[name] = otherwise
            case ["set", name, *values]:
                self._set(name, values)
            case ["unset", name]:
                self._variables.pop(name, None)
            case ["list", "APPEND" | "PREPEND", name, *values] | [
                "list",
                "INSERT",
                name,
                _,
                *values,
            ]:
                self._variables[name] = ";".join(self._items(name) + values)
            case ["string", "APPEND", name, *values]:
                self._variables[name] = (self._get(name) or "") + "".join(values)
            case ["string", "TOUPPER", text, name]:
                self._variables[name] = text.upper()
            case ["string", "TOLOWER", text, name]:
                self._variables[name] = text.lower()
            case ["string", "REPLACE", old, new, name, *texts]:
                self._variables[name] = "".join(texts).replace(old, new)
            case ["file", "GLOB" | "GLOB_RECURSE" as kind, name, *patterns]:
                self._variables[name] = ";".join(self._glob(patterns, kind == "GLOB_RECURSE"))
            case ["get_filename_component", name, path, "ABSOLUTE" | "REALPATH", *_]:
                self._variables[name] = str(self._path(path))
            case ["get_filename_component", name, path, "DIRECTORY" | "PATH", *_]:
                self._variables[name] = str(Path(path).parent)
            case ["check_cxx_compiler_flag" | "check_c_compiler_flag", _, name]:
                self._cache[name] = "1"
            case ["find_program", name, *words] if "nvcc" in words:
                self._cache[name] = "nvcc"
            case ["project", name, *_]:
                self._start_project(name)
            case ["add_library" | "add_executable", name, *_]:
                self._targets.add(name)
            case ["add_subdirectory", folder, *_]:
                self.enter_folder(self._path(folder))
            case ["include", name, *_]:
                self._include(name)
            case ["find_package", name, *words]:
                self._include(f"Find{name}")
                found = "REQUIRED" in words or _ALWAYS_FOUND.fullmatch(name)
                for spelling in (name, name.upper()):
                    self._variables[f"{spelling}_FOUND"] = "1" if found else "0"

    def _declare(self, name: str, default: str) -> None:
        if name not in self._variables:
            self.trace.options[name] = self._cache.setdefault(name, default)

    def _set(self, name: str, values: list[str]) -> None:
        if "CACHE" in values:
            value = ";".join(values[: values.index("CACHE")])
            if "FORCE" in values or "INTERNAL" in values:
                self._cache[name] = value
            else:
                self._declare(name, value)
        elif values[-1:] == ["PARENT_SCOPE"]:
            self._scopes[-2][name] = ";".join(values[:-1])
        else:
            self._variables[name] = ";".join(values)

    def _start_project(self, name: str) -> None:
        self._cache.setdefault("CMAKE_PROJECT_NAME", name)
        self._cache[f"{name}_SOURCE_DIR"] = str(self._folder)
        self._variables["PROJECT_NAME"] = name
        self._variables["PROJECT_SOURCE_DIR"] = str(self._folder)
        self._variables["PROJECT_IS_TOP_LEVEL"] = "ON" if len(self.trace.folders) == 1 else "OFF"

    def _include(self, name: str) -> None:
        modules = [f"{folder}/{name}.cmake" for folder in self._items("CMAKE_MODULE_PATH")]
        for path in map(self._path, [*modules, name]):
            if _is_file(path):
                self._run_file(path)
                return

    def _glob(self, patterns: list[str], recursive: bool) -> list[str]:
        top = Path(self._cache["CMAKE_SOURCE_DIR"])
        files: list[str] = []
        for path in map(self._path, patterns):
            # An empty variable can turn a pattern into `/*.cu`. Do not search the whole machine.
            if path.parts[:2] != top.parts[:2] or not path.suffix:
                continue
            pattern = path.parent / "**" / path.name if recursive else path
            with suppress(OSError, ValueError):
                files += map(str, Path("/").glob(str(pattern.relative_to("/"))))
        return sorted(files)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # A value that we guessed wrongly can be too long for a file name.
        return False
