"""Putting our launcher in front of every compiler, with no change to the project."""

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

from .launcher import COMPILED_VARIABLE, FLAG_VARIABLE, Settings
from .spec import Spec
from .store import COURIER_SCRIPT
from .trace import build_tracer

_HOST_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")
_NOTE_A_COMPILE = f'case " $* " in *" -c "*) : > "${{{COMPILED_VARIABLE}:-/dev/null}}";; esac'


def wrap_compilers(spec: Spec, env: dict[str, str]) -> dict[str, str]:
    """`env`, in which PATH, CC, CXX, CUDACXX and CUDA_HOME all lead to the launcher.

    Every build system finds its compilers by one of these, while each has its own way, or none,
    to be given a launcher.
    """
    env = dict(env)
    folder = Path(spec.scratch, "compilers")
    folder.mkdir(exist_ok=True)
    found = {name: _which(name, env) for name in _HOST_COMPILERS}
    c_compiler = found["cc"] or found["gcc"]
    linker = _which(env.get("CXX", "c++"), env) or found["c++"]
    chosen = {name: _which(env.get(name, ""), env) for name in ("CC", "CXX")}
    for variable, real in chosen.items():
        if real:
            (folder / variable).mkdir(exist_ok=True)
            env[variable] = str(_launcher(folder / variable / Path(real).name, real, spec))
    for name, real in found.items():
        if real:
            _launcher(folder / name, real, spec)
    front, tracer, takes_seed = [str(folder)], None, False
    compilers = [*found.values(), *chosen.values()]
    if sys.platform == "linux":  # clang on a Mac assembles by itself
        compilers.append(_which("as", env))

    if env["PIPELINE_FLAVOR"] == "linux-cuda":
        real_home = Path(env["CUDA_HOME"])
        home = _toolkit_view(real_home, Path(spec.scratch, "cuda"))
        nvcc = _launcher(home / "bin" / "nvcc", str(real_home / "bin" / "nvcc"), spec)
        env |= {"CUDA_HOME": str(home), "CUDA_PATH": str(home), "CUDACXX": str(nvcc)}
        front.append(str(nvcc.parent))
        compilers += [str(real_home / "bin" / "nvcc"), spec.nvcc_host]
        tracer = build_tracer(c_compiler, folder / "trace.so")
        usage = subprocess.run([real_home / "bin" / "nvcc", "--help"], capture_output=True).stdout
        takes_seed = b"--frandom-seed" in usage
        # ccache looks at one arch's pass alone, and so serves stale kernels. Its log tells us
        # whether the project tried.
        env |= {"CCACHE_DISABLE": "1", "CCACHE_LOGFILE": str(Path(spec.results, "ccache.log"))}

    settings = Settings(
        results=spec.results,
        source=spec.source,
        jobs=_count(env, "MAX_JOBS"),
        threads=_count(env, "NVCC_THREADS"),
        toolchain=_identity(compilers),
        ccbin=spec.nvcc_host and str(_ccbin(folder / "nvcc-host" / "g++", spec, linker)),
        shard=spec.shard,
        store=spec.sccache_env["SCCACHE_DIR"],
        sccache=spec.sccache,
        tracer=tracer,
        nvcc_takes_seed=takes_seed,
        remote=_remote(folder / "courier" / "cc", c_compiler, spec),
    )
    Path(spec.scratch, "launcher.json").write_text(json.dumps(settings._asdict()), encoding="utf-8")
    env["PATH"] = ":".join((*front, env["PATH"]))
    return env


@contextmanager
def cache_server(spec: Spec, users_settings: dict[str, str]) -> Iterator[None]:
    """An sccache server of this build's own."""
    if not spec.sccache:
        yield
        return
    # In /tmp, since a socket's path may have about a hundred bytes.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        address = os.environ["SCCACHE_SERVER_UDS"] = f"{folder}/socket"
        foreground = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
        foreground["PIPELINE_LAUNCHED"] = "1"
        server = subprocess.Popen(
            [spec.sccache], env=os.environ | users_settings | spec.sccache_env | foreground
        )
        try:
            _wait_for(server, address)
            yield
        finally:
            if server.poll() is None:
                subprocess.run([spec.sccache, "--stop-server"], stdout=subprocess.DEVNULL)
                server.wait()


def _count(env: dict[str, str], name: str) -> int:
    return int(env[name]) if env.get(name, "").isdecimal() else 1


def _which(name: str, env: dict[str, str]) -> str | None:
    """Never ccache under a compiler's name: it and our launcher would call each other."""
    found = filter(None, (shutil.which(name, path=folder) for folder in env["PATH"].split(":")))
    return next((path for path in found if "ccache" not in Path(path).resolve().name), None)


def _wait_for(server: subprocess.Popen[bytes], address: str) -> None:
    while server.poll() is None:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(address) == 0:
                return
        time.sleep(0.01)
    raise SystemExit("sccache did not start: check its SCCACHE_* variables, or give --no-cache")


def _script(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    # CMake and ninja would compile everything again after a compiler's time changed.
    if not path.exists() or path.read_text(encoding="utf-8") != f"#!/bin/sh\n{text}\n":
        path.write_text(f"#!/bin/sh\n{text}\n", encoding="utf-8")
        path.chmod(0o755)
    return path


def launcher_command(python: Path) -> list[str]:
    """Isolated, since it runs in the project's folders and with the project's variables."""
    depth = __package__.count(".") + 1
    code = (
        f"import sys; sys.path.append({str(Path(__file__).parents[depth])!r}); "
        f"from {__package__}.launcher import main; sys.exit(main())"
    )
    return [str(python), "-IS", "-c", code]


def _launcher(path: Path, real: str, spec: Spec) -> Path:
    launch = (*launcher_command(spec.venv / "bin" / "python"), spec.scratch, str(path), real)
    # A compiler that sccache or another compiler started needs no launcher.
    lines = [
        f'[ -n "$PIPELINE_LAUNCHED" ] || exec {shlex.join(launch)} "$@"',
        _NOTE_A_COMPILE,
        f'[ -z "${FLAG_VARIABLE}" ] || set -- "$@" "${FLAG_VARIABLE}"',
        _without_credentials(real, spec),
    ]
    return _script(path, "\n".join(lines))


def _remote(path: Path, compiler: str | None, spec: Spec) -> list[str] | None:
    if not (spec.sccache and spec.has_remote_store and compiler):
        return None
    courier = _script(path, f"{COURIER_SCRIPT}\n{_without_credentials(compiler, spec)}")
    return [spec.sccache, str(courier)]


def _without_credentials(compiler: str, spec: Spec) -> str:
    """sccache hands its own variables to a compiler that it tries, which may be the project's."""
    unset = f"unset {' '.join(spec.sccache_only)}\n" if spec.sccache_only else ""
    return f'{unset}exec {shlex.quote(compiler)} "$@"'


def _identity(compilers: list[str | None]) -> str:
    """Which compilers these are, by their bytes and what they say. Their times differ by runner."""
    total = hashlib.sha256()
    for path in dict.fromkeys(filter(None, compilers)):
        version = subprocess.run([path, "--version"], capture_output=True).stdout
        total.update(os.fsencode(path) + version + Path(path).read_bytes())
    return total.hexdigest()


def _ccbin(path: Path, spec: Spec, linker: str | None) -> Path:
    """A fetched GCC has headers and a libstdc++ of its own, and looks for no others.

    Where it only stands in for a newer one, that one still links, so that the wheel's platform
    tag is what the machine or image would have earned.
    """
    compile_ = f'exec {shlex.quote(spec.nvcc_host or "")} "$@" -idirafter /usr/include'
    if spec.nvcc_host_links or not linker:
        return _script(path, compile_)
    compiling = "-c|-E|-S|-M|-MM|--version|-dumpversion"
    return _script(
        path,
        f"for word; do case $word in {compiling}) {compile_};; esac; done\n"
        f'exec {shlex.quote(linker)} "$@"',
    )


def _toolkit_view(real: Path, view: Path) -> Path:
    """The toolkit by links, all but nvcc."""
    if not view.exists():
        (view / "bin").mkdir(parents=True)
        for path in (*real.iterdir(), *(real / "bin").iterdir()):
            if path not in (real / "bin", real / "bin" / "nvcc"):
                (view / path.relative_to(real)).symlink_to(path)
    return view


def kernels_by_size(spec: Spec) -> list[str]:
    """Dealt out in this order, the shards come out about even."""
    files = [path for path in Path(spec.source).rglob("*.cu") if path.is_file()]
    files.sort(key=lambda path: (-path.stat().st_size, path))
    return [str(path.resolve()) for path in files]
