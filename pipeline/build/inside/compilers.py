"""Put the launcher in front of every compiler, without changing the project.

Each compiler gets a wrapper script that starts the launcher. The scripts' paths and text are part
of the cache keys, so a change to them makes every user compile again.
"""

import hashlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .launcher import COMPILED_VARIABLE, FLAG_VARIABLE, LAUNCHED_VARIABLE, SETTINGS_FILE, Settings
from .module_command import module_command
from .spec import Spec
from .store import FAKE_COMPILE_LINE
from .trace import build_tracer

CCACHE_LOG = "ccache.log"
"""ccache writes this file in the results folder. It shows whether the project called ccache."""

_HOST_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")
# If the command has -c, this shell line creates the file that COMPILED_VARIABLE names.
_MARK_COMPILE_LINE = f'case " $* " in *" -c "*) : > "${{{COMPILED_VARIABLE}:-/dev/null}}";; esac'


def wrap_compilers(
    spec: Spec, env: dict[str, str], backend_python: str | None = None
) -> dict[str, str]:
    """Return a copy of `env` in which PATH, CC, CXX, CUDACXX and CUDA_HOME lead to the launcher.

    Every build system finds its compilers through one of these variables. In contrast, there is
    no common way to give a build system a compiler launcher, and some have no way at all.
    """
    folder = Path(spec.scratch, "compilers")
    folder.mkdir(exist_ok=True)
    on_path = {name: _find_program(name, env) for name in _HOST_COMPILERS}
    in_variables = {name: _find_program(env.get(name, ""), env) for name in ("CC", "CXX")}
    c_compiler = on_path["cc"] or on_path["gcc"]
    linker = _find_program(env.get("CXX", "c++"), env) or on_path["c++"]

    wrapped_env = dict(env)
    for variable, compiler in in_variables.items():
        if compiler:
            # The folder cannot be named CC, because on macOS that is the same name as cc.
            path = folder / f"from-{variable}" / Path(compiler).name
            wrapper = _write_wrapper(path, compiler, spec)
            wrapped_env[variable] = str(wrapper)
    for name, compiler in on_path.items():
        if compiler:
            _write_wrapper(folder / name, compiler, spec)
    wrapper_folders = [str(folder)]
    toolchain = [*on_path.values(), *in_variables.values()]
    if sys.platform == "linux":  # On a Mac, clang has a built-in assembler.
        toolchain.append(_find_program("as", env))

    tracer = None
    nvcc_takes_seed = False
    if env["PIPELINE_FLAVOR"] == "linux-cuda":
        cuda_home = Path(env["CUDA_HOME"])
        nvcc = cuda_home / "bin" / "nvcc"
        wrapped_env |= _wrap_nvcc(cuda_home, spec)
        wrapper_folders.append(str(Path(wrapped_env["CUDACXX"]).parent))
        toolchain += [str(nvcc), spec.nvcc_host]
        tracer = build_tracer(c_compiler, folder / "trace.so")
        nvcc_takes_seed = _takes_random_seed(nvcc)
        # Turn ccache off. It checks the compiler pass of only one arch, so it serves stale kernels.
        wrapped_env["CCACHE_DISABLE"] = "1"
        wrapped_env["CCACHE_LOGFILE"] = str(Path(spec.results, CCACHE_LOG))

    shard = spec.selected_shard
    settings = Settings(
        results=spec.results,
        source=spec.source,
        jobs=_number_or_one(env, "MAX_JOBS"),
        threads=_number_or_one(env, "NVCC_THREADS"),
        toolchain=_hash_toolchain(toolchain),
        ccbin=_write_ccbin(folder / "nvcc-host" / "g++", spec, linker),
        shard=[shard.number, shard.total] if shard else None,
        store=spec.sccache_env["SCCACHE_DIR"],
        cache_is_on=spec.cache_is_on,
        sccache=spec.sccache,
        tracer=tracer,
        nvcc_takes_seed=nvcc_takes_seed,
        share_across_pythons=spec.share_across_pythons,
        remote=_remote_store_command(folder / "courier" / "cc", c_compiler, spec),
        archs=[spec.cubin_archs, spec.ptx_archs] if spec.cubin_archs or spec.ptx_archs else None,
        force_archs=spec.force_archs,
        stand_in_archs=spec.stand_in_archs,
        package=spec.package,
        backend_python=backend_python,
        notes_files_read=spec.builds_sdist,
    )
    Path(spec.scratch, SETTINGS_FILE).write_text(json.dumps(settings._asdict()), encoding="utf-8")
    wrapped_env["PATH"] = ":".join([*wrapper_folders, env["PATH"]])
    return wrapped_env


@contextmanager
def cache_server(spec: Spec, user_variables: dict[str, str]) -> Iterator[None]:
    """Run a private sccache server during the `with` block, if the build has sccache."""
    if not spec.sccache:
        yield
        return
    # Use /tmp, because the path of a socket can be only about a hundred bytes long.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        address = f"{folder}/socket"
        os.environ["SCCACHE_SERVER_UDS"] = address
        env = os.environ | user_variables | spec.sccache_env
        env |= {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1", LAUNCHED_VARIABLE: "1"}
        server = subprocess.Popen([spec.sccache], env=env)
        try:
            _wait_until_listening(server, address)
            yield
        finally:
            if server.poll() is None:
                subprocess.run([spec.sccache, "--stop-server"], stdout=subprocess.DEVNULL)
                server.wait()


def kernels_by_size(spec: Spec) -> list[str]:
    """List the source's `.cu` files, largest first. Shared out in this order, shards are even."""
    files = [path for path in Path(spec.source).rglob("*.cu") if path.is_file()]
    files.sort(key=lambda path: (-path.stat().st_size, path))
    return [str(path.resolve()) for path in files]


def _wait_until_listening(server: subprocess.Popen[bytes], address: str) -> None:
    while server.poll() is None:
        with socket.socket(socket.AF_UNIX) as client:
            if client.connect_ex(address) == 0:
                return
        time.sleep(0.01)
    raise SystemExit("sccache did not start: check your SCCACHE_* variables, or pass --no-cache")


def _number_or_one(env: dict[str, str], name: str) -> int:
    value = env.get(name, "")
    return int(value) if value.isdecimal() else 1


def _find_program(name: str, env: dict[str, str]) -> str | None:
    """Find a program on PATH. Skip links to ccache: it and the launcher would call each other."""
    for folder in env["PATH"].split(":"):
        path = shutil.which(name, path=folder)
        if path and "ccache" not in Path(path).resolve().name:
            return path
    return None


def _takes_random_seed(nvcc: Path) -> bool:
    return b"--frandom-seed" in subprocess.run([nvcc, "--help"], capture_output=True).stdout


def _hash_toolchain(programs: list[str | None]) -> str:
    """Hash each program's path, version and bytes. File times would differ between runners."""
    total = hashlib.sha256()
    for path in dict.fromkeys(programs):
        if path:
            version = subprocess.run([path, "--version"], capture_output=True).stdout
            total.update(os.fsencode(path) + version + Path(path).read_bytes())
    return total.hexdigest()


def _wrap_nvcc(cuda_home: Path, spec: Spec) -> dict[str, str]:
    """Make a toolkit folder whose nvcc is a wrapper. Return the variables that point to it."""
    wrapped_home = Path(spec.scratch, "cuda")
    real_bin = cuda_home / "bin"
    real_nvcc = real_bin / "nvcc"
    if not wrapped_home.exists():
        (wrapped_home / "bin").mkdir(parents=True)
        for path in (*cuda_home.iterdir(), *real_bin.iterdir()):
            if path not in (real_bin, real_nvcc):
                (wrapped_home / path.relative_to(cuda_home)).symlink_to(path)
    wrapper = _write_wrapper(wrapped_home / "bin" / "nvcc", str(real_nvcc), spec)
    return {"CUDA_HOME": str(wrapped_home), "CUDA_PATH": str(wrapped_home), "CUDACXX": str(wrapper)}


def _write_wrapper(path: Path, compiler: str, spec: Spec) -> Path:
    """Write the script that the build system runs instead of `compiler`."""
    launcher = module_command(spec.venv / "bin" / "python", "launcher")
    launch = [*launcher, spec.scratch, str(path), compiler]
    lines = [
        # Skip the launcher if sccache or another compiler started this script.
        f'[ -n "${LAUNCHED_VARIABLE}" ] || exec {shlex.join(launch)} "$@"',
        _MARK_COMPILE_LINE,
        f'[ -z "${FLAG_VARIABLE}" ] || set -- "$@" "${FLAG_VARIABLE}"',
        *_exec_without_credentials(compiler, spec),
    ]
    return _write_script(path, lines)


def _write_ccbin(path: Path, spec: Spec, linker: str | None) -> str | None:
    """Write the script that nvcc uses as its host compiler. Return None if no GCC was downloaded.

    A downloaded GCC has its own headers and libstdc++, and does not look for the system's.
    If it was downloaded only because nvcc cannot use the installed GCC, the installed GCC
    still links. The wheel then gets the platform tag that the machine or image normally gives.
    """
    if not spec.nvcc_host:
        return None
    run_downloaded_gcc = f'exec {shlex.quote(spec.nvcc_host)} "$@" -idirafter /usr/include'
    if spec.nvcc_host_links or not linker:
        lines = [run_downloaded_gcc]
    else:
        not_linking = "-c|-E|-S|-M|-MM|--version|-dumpversion"
        lines = [
            f"for word; do case $word in {not_linking}) {run_downloaded_gcc};; esac; done",
            f'exec {shlex.quote(linker)} "$@"',
        ]
    return str(_write_script(path, lines))


def _remote_store_command(path: Path, compiler: str | None, spec: Spec) -> list[str] | None:
    """Write the fake compiler that `Store` needs, and return the command for `Store`'s `remote`."""
    if not (spec.sccache and spec.has_remote_store and compiler):
        return None
    script = _write_script(path, [FAKE_COMPILE_LINE, *_exec_without_credentials(compiler, spec)])
    return [spec.sccache, str(script)]


def _exec_without_credentials(compiler: str, spec: Spec) -> list[str]:
    """Return the shell lines that remove sccache's variables and then run the compiler.

    sccache passes its own variables to a compiler that it tests. That may be the project's script.
    """
    lines = []
    if spec.sccache_only:
        lines.append(f"unset {' '.join(spec.sccache_only)}")
    lines.append(f'exec {shlex.quote(compiler)} "$@"')
    return lines


def _write_script(path: Path, lines: list[str]) -> Path:
    text = "\n".join(["#!/bin/sh", *lines]) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    # Do not touch an unchanged script. If its time changes, CMake and ninja compile everything.
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")
        path.chmod(0o755)
    return path
