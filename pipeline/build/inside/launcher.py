"""Stands in front of each compiler: its arguments are SCRATCH COMPILER ARGUMENTS.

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

from . import objects

_COMPILES = {"-c", "--compile", "-dc", "--device-c"}
_SOURCE = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx|c\+\+|C|m|mm)")
# Build systems try the compiler in folders with random names, which would only fill the cache.
_PROBE = re.compile(r"CMakeTmp|CMakeScratch|CompilerId|meson-private|conftest\.c")
_KILLED = re.compile(
    rb"(?m)Killed signal terminated program|^Killed$|died due to signal 9|killed by signal 9"
    rb"|signal: 9|cc1(plus)?: out of memory|virtual memory exhausted|LLVM ERROR: out of memory"
)


def main() -> int:
    scratch, compiler, arguments = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    settings = json.loads((scratch / "launcher.json").read_bytes())
    os.environ["PIPELINE_LAUNCHED"] = "1"
    nvcc = Path(compiler).name == "nvcc"
    if nvcc and settings["ccbin"]:
        arguments = ["-ccbin", settings["ccbin"], *without_ccbin(arguments)]
    sources = [word for word in arguments if _SOURCE.fullmatch(word)]
    if not sources or _PROBE.search(f"{Path.cwd()} {sources[0]}") or "-E" in arguments:
        os.execv(compiler, [compiler, *arguments])

    source = Path(sources[0]).resolve()
    single = len(sources) == 1 and not _COMPILES.isdisjoint(arguments)
    kernel = objects.Command(arguments, settings["toolchain"]) if nvcc and single else None
    if kernel and settings["shard"]:
        own, count = settings["shard"]
        if shard_of(source, json.loads((scratch / "kernels.json").read_bytes()), count) != own:
            # An empty object lets the build system go on to the files that are ours.
            output = kernel.named.get("output", f"{source.stem}.o")
            return subprocess.call(["cc", "-c", "-x", "c", os.devnull, "-o", output])

    if kernel and "threads" not in kernel.named and settings["threads"] > 1:
        # Or the longest file runs on one core while the others stand idle.
        arguments = [f"--threads={settings['threads']}", *arguments]
    cached = bool(single and settings["sccache"])
    kept = kernel if cached and kernel and kernel.understood else None
    code, seconds, by = 0, 0.0, "store"
    if not (kept and objects.restore(kept, Path(settings["store"]))):
        report = scratch / f"read-by-{os.getpid()}"
        if kept:
            os.environ[objects.REPORT_VARIABLE] = str(report)
        sccache = settings["sccache"] if cached and (settings["sccache_nvcc"] or not nvcc) else None
        code, seconds, by = _compile([compiler, *arguments], sccache, scratch, settings["jobs"])
        if kept and not code:
            objects.keep(kept, sources[0], report, Path(settings["store"]))
        for each in objects.reports(report):
            each.unlink()

    name = os.path.relpath(source, settings["source"])
    unit = {"name": source.name if name.startswith("..") else name, "seconds": seconds, "by": by}
    with Path(settings["results"], "units.jsonl").open("a", encoding="utf-8") as units:
        print(json.dumps(unit | {"nvcc": nvcc, "kept": bool(kept)}), file=units)
    return code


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
    command: list[str], sccache: str | None, scratch: Path, jobs: int
) -> tuple[int, float, str]:
    """The exit code, the seconds, and whether `sccache` or the `compiler` itself gave them."""
    while True:
        slot, allowed = _take_slot(scratch, jobs)
        with slot:
            started = time.monotonic()
            done = subprocess.run(
                [sccache, *command] if sccache else command, stderr=subprocess.PIPE
            )
            code = done.returncode
            killed = code in (-9, 137) or (code and _KILLED.search(done.stderr))
            lean = [word for word in command if not word.startswith("--threads=")]
            if killed and (allowed > 1 or lean != command):
                command, allowed = lean, max(allowed, 2)
                (scratch / f"at-most-{allowed // 2}").touch()
                print(f"short of memory: going on with {allowed // 2} jobs", file=sys.stderr)
            elif code and sccache and not killed:
                # sccache takes nvcc's work apart, and fails on some flags. Only the compiler's
                # own verdict may fail a build.
                sccache = None
            else:
                sys.stderr.buffer.write(done.stderr)
                if killed:
                    print("Killed: out of memory, with one job at a time", file=sys.stderr)
                return code, time.monotonic() - started, "sccache" if sccache else "compiler"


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
