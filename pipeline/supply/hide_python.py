"""Hide the Python that conda-forge installs along with a library, so that no build finds it.

CMake and pkg-config search a `native-deps` prefix first. They would take its Python for the job's.
"""

import os
import re
import shutil
from pathlib import Path

# A library that embeds Python still needs libpython3.X.so.1.0, so that file stays.
_FILES_THAT_BUILDS_FIND = (
    "bin/python",
    "bin/python[0-9]*",
    "bin/python-config",
    "bin/pip",
    "bin/pip[0-9]*",
    "lib/libpython[0-9]*.so",
    "lib/libpython[0-9]*.a",
    "lib/pkgconfig/python[0-9]*.pc",
    "lib/pkgconfig/python-[0-9]*.pc",
    "lib/python[0-9]*/config-*/libpython*",
)


def hide_python(prefix: Path) -> None:
    """Move the interpreter to `libexec`, and delete the files that a build would use it by."""
    interpreter = prefix / "bin" / "python"
    hidden = prefix / "libexec" / "conda-python"
    if interpreter.exists():
        hidden.parent.mkdir(exist_ok=True)
        interpreter.resolve().replace(hidden)
    for headers in prefix.glob("include/python[0-9]*"):
        shutil.rmtree(headers, ignore_errors=True)
    for pattern in _FILES_THAT_BUILDS_FIND:
        for path in list(prefix.glob(pattern)):
            path.unlink(missing_ok=True)
    for program in list(prefix.glob("bin/*")):
        if program.is_file() and not program.is_symlink():
            _redirect_script(program, interpreter, hidden)


def _redirect_script(program: Path, interpreter: Path, hidden: Path) -> None:
    """Keep a package's Python scripts working, such as its code generators."""
    with program.open("rb") as file:
        if file.read(2) != b"#!":
            return
    text = program.read_bytes()
    any_version = re.escape(os.fsencode(interpreter)) + rb"[\d.]*t?(?![\w.-])"
    new_text = re.sub(any_version, lambda _: os.fsencode(hidden), text)
    if new_text != text:
        program.unlink()  # It may be a hard link into the cache of conda packages.
        program.write_bytes(new_text)
        program.chmod(0o755)
