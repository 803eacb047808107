"""Ask each Python of the job for its compiler flags, so that the launcher can compile ahead."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from .ahead import PYTHONS_FILE, PythonFlags
from .project import run_uv
from .spec import Spec

_QUESTION = """
import json, shlex, sysconfig
names = ("CC", "CXX", "CFLAGS")
flags = [shlex.split(sysconfig.get_config_var(name) or "") for name in names]
print(json.dumps([sysconfig.get_path("include"), *flags]))
"""


def save_python_flags(spec: Spec) -> None:
    """Write the file that turns compiling ahead on, if the job has a later Python."""
    if len(spec.pythons) == 1 or not spec.cache_is_on:
        return
    pythons = []
    for version, python in spec.pythons.items():
        if python.interpreter and Path(python.interpreter).exists():
            pythons.append(_ask(spec, version, python.interpreter))
    Path(spec.scratch, PYTHONS_FILE).write_text(json.dumps(pythons), encoding="utf-8")


def _ask(spec: Spec, version: str, interpreter: str) -> PythonFlags:
    # Ask in an environment like the build's. It may spell the folder with or without links.
    with TemporaryDirectory(dir=spec.scratch) as venv:
        run_uv(spec, "venv", "--quiet", "--no-project", "--python", interpreter, venv)
        answer = subprocess.check_output([Path(venv, "bin", "python"), "-I", "-c", _QUESTION])
    include_folder, cc, cxx, cflags = json.loads(answer)
    return PythonFlags(
        include_folder=include_folder,
        site_packages=str(spec.venv / "lib" / f"python{version}"),
        compiler_flags={"CC": cc[1:], "CXX": cxx[1:]},
        cflags=cflags,
    )
