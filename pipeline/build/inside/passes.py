"""Cache single passes of nvcc for a file that includes Python.h, so that Pythons share them.

nvcc preprocesses the file as always. trace.c then hands each later pass to `main`:

- `cicc` makes one arch's PTX. It always gets the whole file, but its key omits Python's part.
- `ptxas` makes a cubin from that PTX.
- `cudafe++` makes the host half. If the file has no bindings, it gets the file without Python's
  part, with the cache and without.
- The host compiler makes the object from the host half and the cubins.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from . import objects, trace
from .job_slots import ran_out_of_memory
from .module_command import module_command
from .nvcc_command import IncludeFolder, NvccCommand
from .store import Store, digest

DROPPED_PYTHON_FILE = "dropped-python"
"""This file in nvcc's temporary folder says that the host half lacks Python's part."""
NEEDS_PYTHON_FILE = "needs-python"
"""This file in that folder says that the host half then failed to compile."""
COMPILES_FOR_PYTHON_FILE = "compiles-for-python"
"""This file in that folder says that the shared passes are done, and that the host half missed."""

_SETTINGS_FILE = "passes.json"
_SCRIPT = "run-pass"  # trace.c uses the same name.
_HOST_HALF = ".cudafe1.cpp"
# Any byte is a character in this encoding.
_ENCODING = "latin-1"


class PassSettings(NamedTuple):
    """These are the same for every pass of one nvcc command."""

    key: str | None
    """This is the command's key, or None if nothing is to be cached."""
    store: str
    remote: list[str] | None
    hiding_flag: str | None
    may_drop_python: bool
    """This is False once the file has failed to compile without Python's part."""

    def install(self, temporary: Path) -> dict[str, str]:
        """Write the script for trace.c. Return the variable that makes trace.c use it."""
        (temporary / _SETTINGS_FILE).write_text(json.dumps(self._asdict()), encoding="utf-8")
        command = shlex.join([*module_command(Path(sys.executable), "passes"), str(temporary)])
        script = temporary / _SCRIPT
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
        script.chmod(0o755)
        return {"PIPELINE_PASSES": str(temporary)}


class _Pass(NamedTuple):
    program: str
    arguments: list[str]
    """The first one is the name by which nvcc started the program."""
    temporary: Path
    key_arguments: list[str]
    inputs: dict[str, str]
    """These are the temporary files that the pass may read, with the hashes for its key."""
    is_host_half: bool
    include_folders: list[IncludeFolder]
    output: str | None = None
    """The host compiler writes this object. All other outputs are temporary files."""

    @property
    def lacks_python(self) -> bool:
        return self.is_host_half and (self.temporary / DROPPED_PYTHON_FILE).exists()


def main() -> int:
    """Run `passes TEMPORARY PROGRAM ARGUMENT...`, and return the pass's exit code."""
    temporary = Path(sys.argv[1])
    program, *arguments = sys.argv[2:]
    settings = PassSettings(**json.loads((temporary / _SETTINGS_FILE).read_bytes()))

    name = Path(arguments[0]).name
    if name == "cudafe++" and settings.may_drop_python:
        arguments = _drop_python(arguments, temporary)
    if name in ("cudafe++", "cicc", "ptxas"):
        step = _describe_nvidia_pass(program, arguments, temporary, settings)
    else:
        step = _describe_host_compile(program, arguments, temporary, settings.hiding_flag)

    exit_code = _run_cached(step, settings) if settings.key else _run(step, {})
    if exit_code < 0:
        os.kill(os.getpid(), -exit_code)  # The launcher looks for a pass that was killed.
    return exit_code


def _drop_python(arguments: list[str], temporary: Path) -> list[str]:
    """Give cudafe++ its input without Python's part, if the file does not use that part."""
    from .python_part import without_python

    for position, word in enumerate(arguments):
        if word.endswith(".ii") and Path(word).parent == temporary:
            remainder = without_python(Path(word).read_bytes().decode(_ENCODING))
            if remainder and not remainder.has_bindings:
                shorter = Path(word).with_suffix(".without-python.ii")
                shorter.write_bytes(remainder.text.encode(_ENCODING))
                (temporary / DROPPED_PYTHON_FILE).touch()
                return [*arguments[:position], str(shorter), *arguments[position + 1 :]]
    return arguments


def _describe_nvidia_pass(
    program: str, arguments: list[str], temporary: Path, settings: PassSettings
) -> _Pass:
    name = Path(arguments[0]).name
    inputs = {}
    for word in arguments:
        path = Path(word)
        if settings.key and path.parent == temporary and path.is_file():
            is_shared = name == "cicc" and path.suffix == ".ii" and settings.may_drop_python
            inputs[word] = _hash_without_python(path) if is_shared else _hash(path)
    return _Pass(program, arguments, temporary, arguments, inputs, name == "cudafe++", [])


def _describe_host_compile(
    program: str, arguments: list[str], temporary: Path, hiding_flag: str | None
) -> _Pass:
    # The host compiler spells its include folders and its output as nvcc does.
    command = NvccCommand(arguments)
    key_arguments = [word for word in command.key_arguments if word != hiding_flag]
    host_half = next(word for word in arguments if word.endswith(_HOST_HALF))
    stub = Path(host_half).with_suffix(".stub.c")
    files = [Path(host_half), stub, *temporary.glob("*.fatbin.c"), *temporary.glob("*.module_id")]
    inputs = {str(path): _hash(path) for path in files if path.is_file()}
    folders = command.include_folders
    return _Pass(
        program, arguments, temporary, key_arguments, inputs, True, folders, command.output
    )


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _hash_without_python(path: Path) -> str:
    from .python_part import without_python

    remainder = without_python(path.read_bytes().decode(_ENCODING))
    if not remainder:
        return _hash(path)
    return hashlib.sha256(remainder.text.encode(_ENCODING)).hexdigest()


def _run_cached(step: _Pass, settings: PassSettings) -> int:
    """Restore the pass's outputs, or run it and save them. Add its inputs to nvcc's trace."""
    store = Store(Path(settings.store), settings.remote)
    words = [word.replace(str(step.temporary), "") for word in step.key_arguments]
    hashes = sorted((Path(path).name, content) for path, content in step.inputs.items())
    key = digest([settings.key, step.program, words, hashes])

    outputs = objects.find(key, step.include_folders, store)
    if outputs:
        for name, content in outputs.files.items():
            is_object = step.output and name == objects.OBJECT
            Path(str(step.output) if is_object else step.temporary / name).write_bytes(content)
        trace.add_inputs(step.temporary, outputs.inputs)
        return 0

    if step.output and not step.lacks_python:
        (step.temporary / COMPILES_FOR_PYTHON_FILE).touch()
    trace_folder = Path(mkdtemp(dir=step.temporary))
    exit_code = _run(step, trace.start(trace_folder))
    other_outputs = {step.output} if step.output else set()
    activity = trace.read_activity(trace_folder, step.temporary, other_outputs)
    trace.add_inputs(step.temporary, activity.inputs if activity else None)
    if exit_code == 0 and activity and _key_covers(step, activity):
        outputs = objects.Outputs(_read_outputs(step, activity), activity.inputs)
        objects.keep(key, step.include_folders, outputs, store)
    return exit_code


def _key_covers(step: _Pass, activity: trace.Activity) -> bool:
    """Return whether the key has every temporary file that the pass read and did not write."""
    others = activity.temporary_read - activity.temporary_written - step.inputs.keys()
    # If the trace has no output, the program is statically linked, and was not traced.
    return bool(activity.temporary_written) and not any(Path(path).is_file() for path in others)


def _read_outputs(step: _Pass, activity: trace.Activity) -> dict[str, bytes]:
    written = [Path(path) for path in sorted(activity.temporary_written)]
    files = {path.name: path.read_bytes() for path in written if path.is_file()}
    if step.output:
        files[objects.OBJECT] = Path(step.output).read_bytes()
    return files


def _run(step: _Pass, env: dict[str, str]) -> int:
    result = subprocess.run(
        step.arguments, executable=step.program, env=os.environ | env, stderr=subprocess.PIPE
    )
    if result.returncode != 0 and step.lacks_python and not ran_out_of_memory(result):
        # The launcher now compiles the whole file. That shows any error which the file really has.
        (step.temporary / NEEDS_PYTHON_FILE).touch()
        return 1
    sys.stderr.buffer.write(result.stderr)
    return result.returncode
