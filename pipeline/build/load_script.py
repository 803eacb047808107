"""Load a wheel's packages, modules and libraries, and record each failure.

`load_check.py` runs this file in the test environment: `python load_script.py REQUEST RESULT`.
It stands alone, and runs on Python 3.10 or newer.

A child process loads one target after another. Two targets may clash although each works alone. So
a failure counts only for the first target of a process, and a later one is tried in a new process.
"""

import contextlib
import ctypes
import faulthandler
import importlib
import json
import multiprocessing
import os
import signal
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

SECONDS_FOR_EACH = 300
SITE_PACKAGES = os.path.realpath(sysconfig.get_path("platlib"))

Target = dict[str, Any]
"""The fields of `load_check.Target`."""
Failure = dict[str, Any]
"""The fields of `load_check.Failure`."""


def main(request_file: Path, result_file: Path) -> None:
    request = json.loads(request_file.read_bytes())
    for name in request["first"]:
        importlib.import_module(name)
    targets = [target for target in request["targets"] if not is_for_another_python(target)]
    failures: dict[str, Failure] = {}
    while targets:
        count, failure = load_in_child(targets, request["first"], result_file.with_suffix(".txt"))
        if failure and count == 0:
            failed = targets.pop(0)
            failures[failed["path"]] = failure | {"only_opened": failed.get("only_opened", False)}
            sys.stderr.write(f"{failed['path']}: {failure['message']}\n{failure['output']}\n")
            targets = without_package(targets, failed["name"])
        else:
            targets = targets[count:]
    result_file.write_text(json.dumps(failures), encoding="utf-8")


def is_for_another_python(target: Target) -> bool:
    """One wheel may hold a module for each of several Pythons."""
    suffix = "." + Path(target["path"]).name.partition(".")[2]
    return suffix.startswith(".cpython-") and suffix not in EXTENSION_SUFFIXES


def without_package(targets: list[Target], package: str | None) -> list[Target]:
    """Nothing can be imported from a package that fails, so only open its modules' files."""
    remaining = []
    for target in targets:
        if not package or not (target["name"] or "").startswith(f"{package}."):
            remaining.append(target)
        elif not target["path"].endswith(".py"):
            remaining.append(target | {"name": None, "only_opened": True})
    return remaining


def load_in_child(
    targets: list[Target], first: list[str], output: Path
) -> tuple[int, Failure | None]:
    """Load targets until one fails. Return the number that loaded, and the failure."""
    # With fork, torch is imported only once. On macOS, fork is not safe.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=load_all, args=(targets, first, output, writer))
    child.start()
    writer.close()
    count = 0
    open_files = []
    failure = None
    while count < len(targets) and not failure:
        event, value = next_event(reader, child)
        if event == "loaded":
            count += 1
        elif event == "opening":
            open_files.append(value)
        elif event == "opened":
            open_files.pop()
        elif event == "raised":
            failure = value
        else:
            failure = {"kind": "crash", "message": value, "file": next(reversed(open_files), None)}
    child.kill()
    child.join()
    if failure:
        failure["output"] = output.read_text(encoding="utf-8", errors="replace")
    return count, failure


def next_event(reader: Connection, child: Any) -> tuple[str, Any]:
    if not reader.poll(SECONDS_FOR_EACH):
        return "ended", f"it was still loading after {SECONDS_FOR_EACH} seconds"
    try:
        event, value = reader.recv()
    except EOFError:
        child.join()
        if child.exitcode < 0:
            return "ended", f"Python crashed: {signal.strsignal(-child.exitcode)}"
        return "ended", f"it ended Python with exit code {child.exitcode}"
    return event, value


def load_all(targets: list[Target], first: list[str], output: Path, writer: Connection) -> None:
    """This runs in the child."""
    descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    faulthandler.enable(all_threads=False)
    for name in first:
        importlib.import_module(name)
    report_open_files(writer)
    imported_files = record_imported_files()
    for target in targets:
        try:
            if target["name"]:
                import_once(target, imported_files)
            else:
                ctypes.CDLL(str(Path(SITE_PACKAGES, target["installed"])))
        except BaseException as error:
            traceback.print_exc()
            sys.stdout.flush()
            writer.send(("raised", describe(error)))
            return
        writer.send(("loaded", None))


def import_once(target: Target, imported_files: set[str]) -> None:
    """Import a module, unless its package has imported the same file under another name.

    A second import would run the module's init function again, which pybind11 does not survive.
    """
    package = target["name"].rpartition(".")[0]
    if package:
        importlib.import_module(package)
    if os.path.realpath(Path(SITE_PACKAGES, target["installed"])) not in imported_files:
        importlib.import_module(target["name"])


def record_imported_files() -> set[str]:
    """Return a set that gets the file of each extension module whose import succeeds."""
    files: set[str] = set()
    original = ExtensionFileLoader.exec_module

    def exec_module(loader: ExtensionFileLoader, module: Any) -> None:
        original(loader, module)
        files.add(os.path.realpath(loader.path))

    ExtensionFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]
    return files


def describe(error: BaseException) -> Failure:
    """Describe an exception. A package often raises its own because of an earlier one."""
    message = f"{type(error).__name__}: {error}"
    earlier = error.__cause__ or error.__context__
    if isinstance(error, ModuleNotFoundError) and error.name:
        return {"kind": "missing", "message": message, "missing": error.name}
    if earlier:
        failure = describe(earlier)
        return failure | {"message": f"{message}\nafter {failure['message']}"}
    return {"kind": "exception", "message": message}


def report_open_files(writer: Connection) -> None:
    """Tell the parent which file is loading, so that it can name the file after a crash."""

    @contextlib.contextmanager
    def opening(path: object) -> Iterator[None]:
        writer.send(("opening", os.path.relpath(os.path.realpath(str(path)), SITE_PACKAGES)))
        try:
            yield
        finally:
            writer.send(("opened", None))

    def watch(owner: type, method: str, path_of: Callable[..., object]) -> None:
        original = getattr(owner, method)
        process = os.getpid()

        def watched(*arguments: Any, **keywords: Any) -> Any:
            if os.getpid() != process:
                return original(*arguments, **keywords)
            with opening(path_of(*arguments, **keywords)):
                return original(*arguments, **keywords)

        setattr(owner, method, watched)

    watch(ExtensionFileLoader, "create_module", lambda loader, spec: loader.path)
    watch(ExtensionFileLoader, "exec_module", lambda loader, module: loader.path)
    watch(ctypes.CDLL, "__init__", lambda library, name, *others, **keywords: name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
