"""Make CMake report the final values of the recipe's options, and stop if one is wrong.

CMakeCache.txt cannot tell those values, because a plain `set(USE_NCCL OFF)` never reaches it.
So CMake includes a script, which reads them from each directory when the project has configured.
"""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import cmake_verdict
from .cmake_verdict import REFUSAL_FILE, REQUEST_FILE

# Each of these variables makes `project()` include a file. The least used comes first.
_HOOKS = (
    "CMAKE_PROJECT_INCLUDE_BEFORE",
    "CMAKE_PROJECT_INCLUDE",
    "CMAKE_PROJECT_TOP_LEVEL_INCLUDES",
)
_SCRIPT = Path(__file__).with_name("cmake_watch.cmake")


@contextmanager
def watching_options(
    options: dict[str, str], other_settings: str, folder: Path, results: Path
) -> Iterator[None]:
    """Check `options` in each CMake that gets CMAKE_ARGS during the `with` block.

    `other_settings` is the text of everything else that may set a CMake variable.
    """
    if not options:
        yield
        return
    flags = os.environ.get("CMAKE_ARGS", "")
    hook = min(_HOOKS, key=lambda name: name in flags + other_settings)
    script = _write_files(options, folder, results)
    os.environ["CMAKE_ARGS"] = f"{flags} {shlex.quote(f'-D{hook}={script}')}"
    try:
        yield
    finally:
        os.environ["CMAKE_ARGS"] = flags
    # A backend may go on without its compiled parts after CMake has failed.
    if (folder / REFUSAL_FILE).exists():
        raise SystemExit(f"error: {(folder / REFUSAL_FILE).read_text(encoding='utf-8')}")


def _write_files(options: dict[str, str], folder: Path, results: Path) -> Path:
    """Put the script into `folder`, with the files that it reads. Return the script."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / REFUSAL_FILE).unlink(missing_ok=True)
    files = {
        "names.txt": ";".join(options),
        "python.txt": sys.executable,
        REQUEST_FILE: json.dumps({"options": options, "results": str(results)}),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    shutil.copyfile(cmake_verdict.__file__, folder / "verdict.py")
    return Path(shutil.copyfile(_SCRIPT, folder / "options.cmake"))
