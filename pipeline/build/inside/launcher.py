"""Stands in front of each compiler.

It sends a compile through the cache, keeps to the number of jobs, tries again with fewer after a
kill for memory, skips what belongs to another shard, and notes how long it took. It starts once
for every compile, so it imports little.
"""

import fcntl
import json
import os
import re
import subprocess
import sys
import time
import zlib
from io import BufferedWriter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from . import host_files, objects, trace
from .build_folder import hide_build_folder
from .nvcc_command import NvccCommand
from .store import Store

COMPILED_VARIABLE = "PIPELINE_COMPILED"
"""Names a file that a compiler's script makes when sccache has to compile."""
FLAG_VARIABLE = "PIPELINE_LAST_FLAG"
"""A flag that a compiler's script adds, so that it is no part of sccache's key."""

_COMPILES = {"-c", "--compile", "-dc", "--device-c"}
_SOURCE = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx|c\+\+|C|m|mm)")
# Build systems try the compiler in folders with random names, which would only fill the cache.
_PROBE = re.compile(r"CMakeTmp|CMakeScratch|CompilerId|meson-private|conftest\.c")
_KILLED = re.compile(
    rb"(?m)Killed signal terminated program|^Killed$|died due to signal 9|killed by signal 9"
    rb"|signal: 9|cc1(plus)?: out of memory|virtual memory exhausted|LLVM ERROR: out of memory"
)


class Settings(NamedTuple):
    results: str
    source: str
    jobs: int
    threads: int = 1
    toolchain: str = ""
    """Which compilers these are."""
    ccbin: str | None = None
    shard: list[int] | None = None
    store: str = ""
    sccache: str | None = None
    """None without the cache."""
    tracer: str | None = None
    nvcc_takes_seed: bool = False
    remote: list[str] | None = None
    """The command that reaches a remote store."""


class _Outcome(NamedTuple):
    code: int
    seconds: float
    cache: Literal["hit", "miss", "uncacheable"]


def main() -> int:
    """Its arguments are SCRATCH, the script that started it, the real compiler, and the rest."""
    scratch, script, compiler, arguments = Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]
    settings = Settings(**json.loads((scratch / "launcher.json").read_bytes()))
    os.environ["PIPELINE_LAUNCHED"] = "1"
    is_nvcc = Path(compiler).name == "nvcc"
    if is_nvcc and settings.ccbin:
        arguments = ["-ccbin", settings.ccbin, *without_ccbin(arguments)]
    sources = [word for word in arguments if _SOURCE.fullmatch(word)]
    nvcc = NvccCommand(arguments) if is_nvcc else None
    inputs = sources or (nvcc.inputs if nvcc else [])
    if not inputs or _PROBE.search(f"{Path.cwd()} {inputs[0]}") or "-E" in arguments:
        os.execv(compiler, [compiler, *arguments])

    source = Path(inputs[0]).resolve()
    is_one_compile = len(sources) == 1 and not _COMPILES.isdisjoint(arguments)
    if nvcc and is_one_compile and settings.shard:
        own, count = settings.shard
        if shard_of(source, json.loads((scratch / "kernels.json").read_bytes()), count) != own:
            # An empty object lets the build system go on to the files that are ours.
            output = nvcc.named.get("output", f"{source.stem}.o")
            return subprocess.call(["cc", "-c", "-x", "c", os.devnull, "-o", output])

    with TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        temporary = Path(folder)
        if nvcc:
            outcome = _run_nvcc(compiler, nvcc, is_one_compile, settings, temporary)
        else:
            outcome = _run_host(script, compiler, arguments, is_one_compile, settings, temporary)
    if sources:
        name = os.path.relpath(source, settings.source)
        unit = {"name": source.name if name.startswith("..") else name, "nvcc": is_nvcc}
        with Path(settings.results, "units.jsonl").open("a", encoding="utf-8") as units:
            print(json.dumps(unit | outcome._asdict()), file=units)
    return outcome.code


def _run_nvcc(
    nvcc: str, command: NvccCommand, is_one_compile: bool, settings: Settings, temporary: Path
) -> _Outcome:
    store = Store(Path(settings.store), settings.remote)
    key = objects.command_key(command, settings.toolchain)
    caches = (
        settings.sccache and settings.tracer and is_one_compile and objects.can_be_kept(command)
    )
    if caches and objects.restore(command, key, store):
        return _Outcome(0, 0, "hit")

    flags = command.steady_flags(temporary, settings.nvcc_takes_seed)
    if is_one_compile and "threads" not in command.named and settings.threads > 1:
        # Or the longest file runs on one core while the others stand idle.
        flags.append(f"--threads={settings.threads}")
    env = {"TMPDIR": str(temporary)}
    if settings.tracer:
        env |= trace.preload(settings.tracer)
    if caches:
        env |= trace.start(temporary)
    code, seconds = _compile([nvcc, *flags, *command.arguments], env, temporary.parent, settings)
    outputs = {command.named.get(role, "") for role in ("output", "depfile")}
    inputs = trace.read_inputs(temporary, outputs) if code == 0 else None
    is_kept = inputs is not None and objects.keep(command, key, inputs, store)
    return _Outcome(code, seconds, "miss" if is_kept else "uncacheable")


def _run_host(
    script: str,
    compiler: str,
    arguments: list[str],
    is_one_compile: bool,
    settings: Settings,
    temporary: Path,
) -> _Outcome:
    scratch = temporary.parent
    sources = [word for word in arguments if _SOURCE.fullmatch(word)]
    has_debug_information = any(word.startswith("-g") for word in arguments)
    hiding = hide_build_folder(sources) if has_debug_information else None
    if settings.sccache and is_one_compile:
        names_folder = has_debug_information and not hiding
        key = host_files.extra_key(compiler, arguments, settings.toolchain, names_folder)
        if key:
            env = {host_files.KEY_VARIABLE: key, FLAG_VARIABLE: hiding or ""}
            env[COMPILED_VARIABLE] = str(temporary / "compiled")
            # sccache gets the script, which keeps the remote store's credentials from the compiler.
            command = [settings.sccache, script, *arguments]
            code, seconds = _compile(command, env, scratch, settings, quiet_if_it_fails=True)
            if code == 0:
                return _Outcome(0, seconds, "miss" if (temporary / "compiled").exists() else "hit")
    # sccache fails on some flags. Only the compiler's own verdict may fail a build.
    command = [compiler, *arguments, *([hiding] if hiding else [])]
    return _Outcome(*_compile(command, {}, scratch, settings), "uncacheable")


def without_ccbin(arguments: list[str]) -> list[str]:
    kept, words = [], iter(arguments)
    for word in words:
        if word in ("-ccbin", "--compiler-bindir"):
            next(words, None)
        elif not word.startswith(("-ccbin=", "--compiler-bindir=")):
            kept.append(word)
    return kept


def shard_of(source: Path, kernels: list[str], count: int) -> int:
    """From 1. A generated file is in no list, and goes by its name."""
    known = str(source) in kernels
    place = kernels.index(str(source)) if known else zlib.crc32(os.fsencode(source.name))
    # Back and forth, so that the first shard does not get the largest file of every round.
    turn, seat = divmod(place, count)
    return count - seat if turn % 2 else seat + 1


def _compile(
    command: list[str],
    env: dict[str, str],
    scratch: Path,
    settings: Settings,
    quiet_if_it_fails: bool = False,
) -> tuple[int, float]:
    """Run it when a job is free, and return its exit code and seconds."""
    while True:
        slot, allowed = _take_slot(scratch, settings.jobs)
        with slot:
            started = time.monotonic()
            done = subprocess.run(command, env=os.environ | env, stderr=subprocess.PIPE)
        code = done.returncode
        killed = code in (-9, 137) or (code and _KILLED.search(done.stderr))
        lean = [word for word in command if not word.startswith("--threads=")]
        if killed and (allowed > 1 or lean != command):
            command, allowed = lean, max(allowed, 2)
            (scratch / f"at-most-{allowed // 2}").touch()
            print(f"short of memory: going on with {allowed // 2} jobs", file=sys.stderr)
            continue
        if code == 0 or not quiet_if_it_fails:
            sys.stderr.buffer.write(done.stderr)
            if killed:
                print("Killed: out of memory, with one job at a time", file=sys.stderr)
        return code, time.monotonic() - started


def _take_slot(scratch: Path, jobs: int) -> tuple[BufferedWriter, int]:
    """One of the locks that bound how many compilers run, and how many there are now."""
    while True:
        lowered = (int(mark.name.rpartition("-")[2]) for mark in scratch.glob("at-most-*"))
        allowed = min((max(jobs, 1), *lowered))
        # Those that started under a higher bound count too.
        with (scratch / "slots").open("wb") as door:
            fcntl.flock(door, fcntl.LOCK_EX)
            free = [slot for number in range(max(jobs, 1)) if (slot := _try_lock(scratch, number))]
            mine = free.pop() if max(jobs, 1) - len(free) < allowed else None
            for slot in free:
                slot.close()
        if mine:
            return mine, allowed
        time.sleep(0.05)


def _try_lock(scratch: Path, number: int) -> BufferedWriter | None:
    slot = (scratch / f"slot-{number}").open("wb")
    try:
        fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        slot.close()
        return None
    return slot
