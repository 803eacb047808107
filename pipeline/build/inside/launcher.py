"""Run one compiler command of a build. Every compiler's wrapper script starts this program.

The launcher looks in the cache first, limits how many compilers run at once, and retries with
fewer after an out-of-memory kill. It applies `force-archs`, skips the files of other shards, and
records each compile for the host. On idle cores it compiles ahead for the later Pythons.

It starts once for every compile, so it must import few modules. It uses NamedTuple because
`dataclasses` is slow to import.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import zlib
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import NamedTuple

from . import ahead, host_files, objects, passes, trace
from .arch_flags import ArchFlags, Targets, force_archs, inline_options_files
from .build_folder import flag_to_hide_build_folder
from .job_slots import lower_job_limit, ran_out_of_memory, wait_for_slot
from .nvcc_command import (
    NvccCommand,
    is_compiler_test,
    list_sources,
    with_nvcc_variables,
    without_ccbin,
)
from .store import Store

LAUNCHED_VARIABLE = "PIPELINE_LAUNCHED"
"""When this is set, a wrapper script runs the real compiler and skips the launcher."""
COMPILED_VARIABLE = "PIPELINE_COMPILED"
"""This names a file that a wrapper script creates if sccache really runs the compiler."""
FLAG_VARIABLE = "PIPELINE_LAST_FLAG"
"""This holds a flag that a wrapper script adds, so that the flag stays out of sccache's key."""

SETTINGS_FILE = "launcher.json"
"""This file in the scratch folder holds the `Settings`."""
KERNELS_FILE = "kernels.json"
"""This file in the scratch folder lists the kernel files that the shards divide."""
RECORDS_FILE = "units.jsonl"
"""This file in the results folder holds one `CompileRecord` on each line."""
AHEAD_FOLDER = "ahead"
"""This folder in the results has such a file for the compiles that ran ahead."""

NVCC_STARTED_FILE = "nvcc-started"
"""This file is in the results folder as soon as nvcc starts on one of the project's files."""

_COMPILED_FILE = "compiled"
_COMPILE_ONLY_FLAGS = {"-c", "--compile", "-dc", "--device-c"}
# This also finds the flag in nvcc's -Xcompiler=-O2,-march=native.
_CPU_FLAG = re.compile(r"(?<![\w-])-m(?:arch|cpu)=([\w-]+)")


class Settings(NamedTuple):
    """These are the same for every compile of a build. `wrap_compilers` writes them."""

    results: str
    source: str
    jobs: int
    """At most this many compilers run at once."""
    threads: int = 1
    """Each nvcc command may use this many threads."""
    toolchain: str = ""
    """This hash identifies the build's compilers."""
    ccbin: str | None = None
    """nvcc must use this host compiler, whichever one the project asks for."""
    shard: list[int] | None = None
    """This is `[K, N]` for `--shard K/N`."""
    store: str = ""
    cache_is_on: bool = False
    sccache: str | None = None
    """This is None if the cache is off, or if sccache could not be fetched."""
    tracer: str | None = None
    """This is the library built from trace.c, or None if there is no such library."""
    nvcc_takes_seed: bool = False
    share_across_pythons: bool = False
    remote: list[str] | None = None
    """This command reads and writes the remote storage. See `Store`."""
    archs: list[list[str]] | None = None
    """These are the recipe's cubin archs and its PTX archs. None outside a CUDA job."""
    force_archs: bool = False
    stand_in_archs: list[list[str]] | None = None
    """A command for exactly these archs gets `archs` instead. torch would reject those."""
    package: str = ""
    backend_python: str | None = None
    """The backend is building the wheel for this Python. None while a hook or `cmake` runs."""
    notes_files_read: bool = False


class CacheResult(str, Enum):
    HIT = "hit"
    MISS = "miss"
    UNCACHEABLE = "uncacheable"


class CompileRecord(NamedTuple):
    """The launcher reports one of these to the host for each command that compiles a source."""

    name: str
    """This is the file's path in the source folder, or just its name if it is outside."""
    is_nvcc: bool
    exit_code: int
    seconds: float
    cache: CacheResult
    backend_python: str | None = None
    for_native_cpu: bool = False
    object_copy: str | None = None
    """The name of the output's copy in the results folder. See `_copy_if_archs_differ`."""
    without_python: bool = False
    """The file includes Python.h, but its host half was compiled without Python's headers."""

    def append_to(self, results: Path) -> None:
        with (results / RECORDS_FILE).open("a", encoding="utf-8") as file:
            print(json.dumps(self._asdict()), file=file)

    @classmethod
    def read_all(cls, results: Path, skip: int = 0) -> list["CompileRecord"]:
        """Read the records in a build's results folder, except the first `skip`."""
        path = results / RECORDS_FILE
        if not path.exists():
            return []
        records = []
        # The build may still be running, and a last line without a newline is not complete yet.
        for line in path.read_bytes().split(b"\n")[skip:-1]:
            fields = json.loads(line)
            fields["cache"] = CacheResult(fields["cache"])
            records.append(cls(**fields))
        return records


class _Call(NamedTuple):
    """This is one call of a compiler by the build system."""

    script: str
    """The build system ran this wrapper script."""
    compiler: str
    arguments: list[str]
    sources: list[str]
    scratch: Path
    settings: Settings

    @property
    def compiles_one_file(self) -> bool:
        """Return whether the call compiles exactly one source, and does not link."""
        return len(self.sources) == 1 and not _COMPILE_ONLY_FLAGS.isdisjoint(self.arguments)


class _Outcome(NamedTuple):
    exit_code: int
    seconds: float
    cache: CacheResult
    without_python: bool = False


def main() -> int:
    """Run `launcher SCRATCH SCRIPT COMPILER ARGUMENT...`, and return the compiler's exit code."""
    scratch = Path(sys.argv[1])
    script, compiler, *arguments = sys.argv[2:]
    settings = Settings(**json.loads((scratch / SETTINGS_FILE).read_bytes()))
    is_ahead = bool(os.environ.pop(ahead.AHEAD_VARIABLE, None))
    os.environ[LAUNCHED_VARIABLE] = "1"

    is_nvcc = Path(compiler).name == "nvcc"
    if is_nvcc and settings.ccbin:
        arguments = ["-ccbin", settings.ccbin, *without_ccbin(arguments)]
    if is_nvcc and settings.archs and _needs_recipes_archs(arguments, settings):
        arguments = force_archs(arguments, Targets(*settings.archs), scratch)
    nvcc = NvccCommand(arguments) if is_nvcc else None
    sources = list_sources(arguments)
    inputs = sources
    if nvcc and not sources:
        inputs = nvcc.objects  # A device link has only objects, but must be reproducible too.
    if not inputs or is_compiler_test(inputs[0]) or "-E" in arguments:
        os.execv(compiler, [compiler, *arguments])

    call = _Call(script, compiler, arguments, sources, scratch, settings)
    source = Path(inputs[0]).resolve()
    if call.compiles_one_file and _belongs_to_another_shard(source, call, is_nvcc):
        # An empty object lets the build system continue to this shard's files.
        output = NvccCommand(arguments).output or f"{source.stem}.o"
        return subprocess.call(["cc", "-c", "-x", "c", os.devnull, "-o", output])

    is_probe = _is_temporary_probe(source, call)
    if nvcc and not is_probe:
        Path(settings.results, NVCC_STARTED_FILE).touch()
    if not nvcc and settings.archs and settings.backend_python:
        _check_configuration_once(call)
    with TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        temporary = Path(folder)
        with nullcontext() if is_ahead or is_probe else _compiling_ahead(call, temporary, is_nvcc):
            if nvcc:
                outcome = _run_nvcc(call, nvcc, temporary)
            else:
                outcome = _run_host_compiler(call, temporary)
    if is_ahead:
        _record_compile_ahead(_name_in_report(source, settings), is_nvcc, outcome, settings)
    elif sources:
        object_copy = None
        may_be_shipped = outcome.exit_code == 0 and not is_probe
        if nvcc and may_be_shipped:
            object_copy = _copy_if_archs_differ(nvcc.output or f"{source.stem}.o", call)
        if settings.notes_files_read and may_be_shipped:
            from .files_read import note_files_read

            note_files_read(compiler, arguments, settings.package, Path(settings.results))
        record = CompileRecord(
            name=_name_in_report(source, settings),
            is_nvcc=is_nvcc,
            exit_code=outcome.exit_code,
            seconds=outcome.seconds,
            cache=outcome.cache,
            backend_python=settings.backend_python,
            for_native_cpu=may_be_shipped and _is_for_native_cpu(arguments, is_nvcc),
            object_copy=object_copy,
            without_python=outcome.without_python,
        )
        record.append_to(Path(settings.results))
    return outcome.exit_code


def _compiling_ahead(call: _Call, temporary: Path, is_nvcc: bool) -> AbstractContextManager[None]:
    if not call.compiles_one_file or not (call.scratch / ahead.PYTHONS_FILE).exists():
        return nullcontext()
    command = ahead.Command(
        script=call.script,
        compiler=call.compiler,
        arguments=sys.argv[4:],  # The next launcher changes them as this one did.
        source=Path(call.sources[0]),
        env={name: value for name, value in os.environ.items() if name != LAUNCHED_VARIABLE},
    )
    signal = temporary / (passes.COMPILES_FOR_PYTHON_FILE if is_nvcc else _COMPILED_FILE)
    return ahead.compiling_ahead(command, call.scratch, call.settings.jobs, signal)


def _record_compile_ahead(name: str, is_nvcc: bool, outcome: _Outcome, settings: Settings) -> None:
    """Keep the record apart from the others. Its object is in no wheel, so no check may see it."""
    folder = Path(settings.results, AHEAD_FOLDER)
    folder.mkdir(exist_ok=True)
    record = CompileRecord(name, is_nvcc, outcome.exit_code, outcome.seconds, outcome.cache)
    record.append_to(folder)


def _needs_recipes_archs(arguments: list[str], settings: Settings) -> bool:
    if settings.force_archs:
        return True
    if not settings.stand_in_archs:
        return False
    own, stand_ins = ArchFlags(arguments).targets, Targets(*settings.stand_in_archs)
    return own.includes(stand_ins) and stand_ins.includes(own)


def _is_temporary_probe(source: Path, call: _Call) -> bool:
    """Return whether a setup.py seems to have written this file only to try a flag."""
    if not source.is_relative_to(Path(gettempdir()).resolve()):
        return False
    our_folders = (Path(call.settings.source).parent, call.scratch)
    if any(source.is_relative_to(folder.resolve()) for folder in our_folders):
        return False
    # A backend's CMake or meson build is in a temporary folder too, with its generated sources.
    from .configuration import find_build_tree

    return find_build_tree(Path.cwd()) is None


def _copy_if_archs_differ(output: str, call: _Call) -> str | None:
    """Copy the output for the host to inspect, unless its flags have all the recipe's archs."""
    if not call.settings.archs or not Path(output).is_file():
        return None
    flags = ArchFlags(with_nvcc_variables(call.arguments))
    if not flags.writes_fatbin or flags.targets.includes(Targets(*call.settings.archs)):
        return None
    name = f"object-{os.getpid()}-{time.monotonic_ns()}"
    shutil.copyfile(output, Path(call.settings.results, name))
    return name


def _is_for_native_cpu(arguments: list[str], is_nvcc: bool) -> bool:
    words = (
        inline_options_files(with_nvcc_variables(arguments), _CPU_FLAG)
        if is_nvcc
        else list(arguments)
    )
    for position, word in enumerate(words):
        if word.startswith("@") and Path(word[1:]).is_file():
            words[position] = Path(word[1:]).read_text(encoding="utf-8", errors="replace")
    # A macro may only quote the flags, and the compiler uses the last of several.
    flags = " ".join(word for word in words if not word.startswith("-D"))
    return _CPU_FLAG.findall(flags)[-1:] == ["native"]


def _check_configuration_once(call: _Call) -> None:
    """At the first compile in each folder, check that the build there has CUDA turned on."""
    marker = call.scratch / f"configuration-checked-{zlib.crc32(os.fsencode(Path.cwd()))}"
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    from .configuration import check_backend_build

    check_backend_build(Path.cwd(), Path(call.settings.package), Path(call.settings.results))


def _name_in_report(source: Path, settings: Settings) -> str:
    relative = os.path.relpath(source, settings.source)
    return source.name if relative.startswith("..") else relative


def _belongs_to_another_shard(source: Path, call: _Call, is_nvcc: bool) -> bool:
    if not call.settings.shard:
        return False
    this_shard, shard_count = call.settings.shard
    kernels = json.loads((call.scratch / KERNELS_FILE).read_bytes())
    if choose_shard(source, kernels, shard_count) == this_shard:
        return False
    if is_nvcc:
        return True
    # A build may run a program made from its host files. The project's bindings are no program.
    is_own_file = source.is_relative_to(Path(call.settings.source).resolve())
    return is_own_file and host_files.includes_python(call.compiler, call.arguments)


def choose_shard(source: Path, kernels: list[str], shard_count: int) -> int:
    """Return the shard that compiles `source`, counted from 1. `kernels` is sorted by size."""
    if str(source) in kernels:
        position = kernels.index(str(source))
    else:
        # A generated file is not in the list. Every runner gets the same hash from its name.
        position = zlib.crc32(os.fsencode(source.name))
    # Go 1, 2, 3, 3, 2, 1, so that the first shard does not get the largest file of every round.
    round_number, offset = divmod(position, shard_count)
    return shard_count - offset if round_number % 2 else offset + 1


def _run_nvcc(
    call: _Call, command: NvccCommand, temporary: Path, may_drop_python: bool = True
) -> _Outcome:
    """Restore the object from the cache, or run nvcc under the tracer and save the object."""
    settings = call.settings
    store = Store(Path(settings.store), settings.remote)
    key = objects.command_key(command, settings.toolchain, settings.share_across_pythons)
    can_cache = settings.cache_is_on and bool(settings.tracer)
    uses_cache = can_cache and call.compiles_one_file and objects.is_cacheable(command)
    dropped_python = temporary / passes.DROPPED_PYTHON_FILE
    if uses_cache and objects.restore(command, key, store, dropped_python):
        return _Outcome(0, 0, CacheResult.HIT, dropped_python.exists())

    flags = command.reproducible_flags(temporary, settings.nvcc_takes_seed)
    env = {"TMPDIR": str(temporary)}
    if settings.tracer:
        env |= trace.preload_variable(settings.tracer)
    if uses_cache:
        env |= trace.start(temporary)
    # With -G, the device code describes every type that the file declares, Python's too.
    can_share = call.compiles_one_file and bool(flags) and not command.debugs_device_code
    if settings.share_across_pythons and can_share:
        env |= passes.PassSettings(
            key=key if uses_cache else None,
            store=settings.store,
            remote=settings.remote,
            hiding_flag=command.hiding_flag,
            may_drop_python=may_drop_python,
        ).install(temporary)
    if call.compiles_one_file and not command.sets_threads and settings.threads > 1:
        # Without threads, the slowest file runs on one core while the other cores are idle.
        flags.append(f"--threads={settings.threads}")
    exit_code, seconds = _compile([call.compiler, *flags, *command.arguments], env, call)

    if exit_code != 0 and (temporary / passes.NEEDS_PYTHON_FILE).exists():
        second_try = temporary / "with-python"
        second_try.mkdir()
        outcome = _run_nvcc(call, command, second_try, may_drop_python=False)
        return outcome._replace(seconds=seconds + outcome.seconds)

    cache = CacheResult.UNCACHEABLE
    if uses_cache and exit_code == 0:
        outputs = {path for path in (command.output, command.depfile) if path}
        inputs = trace.read_inputs(temporary, outputs)
        if inputs is not None and objects.save(command, key, inputs, store, dropped_python):
            cache = CacheResult.MISS
    return _Outcome(exit_code, seconds, cache, dropped_python.exists())


def _run_host_compiler(call: _Call, temporary: Path) -> _Outcome:
    """Compile C or C++ through sccache where that is safe, and otherwise directly."""
    settings = call.settings
    has_debug_info = any(word.startswith("-g") for word in call.arguments)
    hiding_flag = flag_to_hide_build_folder(call.sources) if has_debug_info else None

    if settings.sccache and call.compiles_one_file:
        embeds_cwd = has_debug_info and not hiding_flag
        arguments = host_files.without_idle_flags(call.arguments)
        key = host_files.extra_key(call.compiler, arguments, settings.toolchain, embeds_cwd)
        if key:
            compiled_marker = temporary / _COMPILED_FILE
            env = {
                host_files.KEY_VARIABLE: key,
                FLAG_VARIABLE: hiding_flag or "",
                COMPILED_VARIABLE: str(compiled_marker),
            }
            # sccache runs the script, which hides the storage's credentials from the compiler.
            command = [settings.sccache, call.script, *arguments]
            exit_code, seconds = _compile(command, env, call, hide_errors=True)
            if exit_code == 0:
                cache = CacheResult.MISS if compiled_marker.exists() else CacheResult.HIT
                return _Outcome(exit_code, seconds, cache)

    # This also runs if sccache fails, as it does on some flags. Only a compiler may fail a build.
    command = [call.compiler, *call.arguments]
    if hiding_flag:
        command.append(hiding_flag)
    exit_code, seconds = _compile(command, {}, call)
    return _Outcome(exit_code, seconds, CacheResult.UNCACHEABLE)


def _compile(
    command: list[str], env: dict[str, str], call: _Call, hide_errors: bool = False
) -> tuple[int, float]:
    """Run the command when a job slot is free, and return its exit code and seconds.

    If the command runs out of memory, run it again with half the jobs and without nvcc threads.
    """
    while True:
        slot, job_limit = wait_for_slot(call.scratch, call.settings.jobs)
        with slot:
            started = time.monotonic()
            result = subprocess.run(command, env=os.environ | env, stderr=subprocess.PIPE)
        out_of_memory = ran_out_of_memory(result)
        single_threaded = [word for word in command if not word.startswith("--threads=")]
        can_use_less_memory = job_limit > 1 or single_threaded != command
        if not (out_of_memory and can_use_less_memory):
            break
        command = single_threaded
        job_limit = max(job_limit // 2, 1)
        lower_job_limit(call.scratch, job_limit)
        print(f"short of memory: going on with {job_limit} jobs", file=sys.stderr)

    if result.returncode == 0 or not hide_errors:
        sys.stderr.buffer.write(result.stderr)
        if out_of_memory:
            print("Killed: out of memory, with one job at a time", file=sys.stderr)
    return result.returncode, time.monotonic() - started
