"""Stands in front of each compiler: `launcher.py SCRATCH COMPILER ARGUMENTS...`.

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

_COMPILES = {"-c", "--compile", "-dc", "--device-c"}
_SOURCE = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx|c\+\+|C|m|mm)")
# Build systems try the compiler in folders with random names, which would only fill the cache.
_PROBE = re.compile(r"CMakeTmp|CMakeScratch|CompilerId|meson-private|conftest\.c")
_KILLED = re.compile(
    rb"(?m)Killed signal terminated program|^Killed$|died due to signal 9|killed by signal 9"
    rb"|signal: 9|cc1(plus)?: out of memory|virtual memory exhausted|LLVM ERROR: out of memory"
)


def main(scratch: Path, compiler: str, arguments: list[str]) -> int:
    settings = json.loads((scratch / "launcher.json").read_bytes())
    os.environ["PIPELINE_LAUNCHED"] = "1"
    nvcc = Path(compiler).name == "nvcc"
    if nvcc and settings["ccbin"]:
        arguments = ["-ccbin", settings["ccbin"], *without_ccbin(arguments)]
    command = [compiler, *arguments]
    sources = [Path(word).resolve() for word in arguments if _SOURCE.fullmatch(word)]
    if not sources or _PROBE.search(f"{Path.cwd()} {sources[0]}") or "-E" in arguments:
        os.execv(compiler, command)

    cacheable = len(sources) == 1 and not _COMPILES.isdisjoint(arguments)
    if nvcc and cacheable and settings["shard"]:
        kernels = json.loads((scratch / "kernels.json").read_bytes())
        if shard_of(sources[0], kernels, settings["shard"][1]) != settings["shard"][0]:
            # An empty object lets the build system go on to the files that are ours.
            output = _output(arguments) or f"{sources[0].stem}.o"
            return subprocess.call(["cc", "-c", "-x", "c", os.devnull, "-o", output])

    cached = bool(cacheable and settings["sccache"])
    code, seconds = _compile([settings["sccache"]] * cached + command, scratch, settings["jobs"])
    name = os.path.relpath(sources[0], settings["source"])
    unit = {"name": sources[0].name if name.startswith("..") else name, "seconds": seconds}
    with Path(settings["results"], "units.jsonl").open("a", encoding="utf-8") as units:
        units.write(json.dumps(unit | {"nvcc": nvcc, "cached": cached}) + "\n")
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


def _output(arguments: list[str]) -> str | None:
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        flag, joined, value = word.partition("=")
        if flag in ("-o", "--output-file"):
            return value if joined else following
    return None


def _compile(command: list[str], scratch: Path, jobs: int) -> tuple[int, float]:
    while True:
        slot, allowed = _take_slot(scratch, jobs)
        with slot:
            started = time.monotonic()
            done = subprocess.run(command, stderr=subprocess.PIPE)
            seconds = time.monotonic() - started
            killed = done.returncode in (-9, 137) or (
                done.returncode and _KILLED.search(done.stderr)
            )
            if not killed or allowed == 1:
                sys.stderr.buffer.write(done.stderr)
                if killed:
                    print("Killed: out of memory, with one job at a time", file=sys.stderr)
                return done.returncode, seconds
            (scratch / f"at-most-{allowed // 2}").touch()
            print(f"a compiler ran short of memory; going on with {allowed // 2}", file=sys.stderr)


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


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
