"""What NVIDIA's cuobjdump finds in a binary, to compare with what we find."""

import re
import subprocess
from collections import defaultdict

from tests.support.tools import conda_tool

# Of its output, which can be gigabytes: each entry's start and arch, and each kernel.
_WANTED = r"^Fatbin |^arch = |STO_ENTRY|\.entry "
_CUBIN_KERNEL = re.compile(r"STT_FUNC +STB_\w+ +STO_ENTRY +(?!U )(\S+)")
_PTX_KERNEL = re.compile(r"(?:\.visible |\.weak )?\.entry ([\w$]+)")
# Version 13 refuses sm_37 and some libraries of CUDA 12.1, and 12 does not know the newest archs.
_VERSIONS = ("13.2", "12.9")


def _dump(binary):
    script = 'set -o pipefail; "$1" -all -symbols -ptx "$2" | { grep -aE "$3" || true; }'
    for version in _VERSIONS:
        tool = conda_tool(f"cuda-cuobjdump={version}") / "cuobjdump"
        command = ["bash", "-c", script, "bash", tool, binary, _WANTED]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode == 0 or "does not contain device code" in done.stderr:
            return done.stdout
    raise AssertionError(done.stderr[-2000:])


def _as_elf(dll):
    """cuobjdump for Linux reads no DLL, so binutils moves the DLL's fatbins into an ELF file."""
    fatbins, elf = dll.with_name("fatbins"), dll.with_name("fatbins.o")
    content = b""
    for section in (".nv_fatb", "__nv_rel"):
        subprocess.run(["objcopy", "-O", "binary", "-j", section, dll, fatbins], check=True)
        content += fatbins.read_bytes()
    if not content:
        return dll
    fatbins.write_bytes(content)
    command = ["objcopy", "-I", "binary", "-O", "elf64-x86-64"]
    subprocess.run([*command, "--rename-section", ".data=.nv_fatbin", fatbins, elf], check=True)
    return elf


def kernels_by_target(binary):
    """{"sm_90": {mangled names}, "compute_90": ...}, for the targets that have any."""
    lines = _dump(_as_elf(binary) if binary.suffix in (".dll", ".pyd") else binary).splitlines()
    found = defaultdict(set)
    for line in lines:
        if line.startswith("Fatbin "):
            prefix = "compute_" if line.startswith("Fatbin ptx") else "sm_"
        elif line.startswith("arch = "):
            target = prefix + line.rpartition("_")[2]
        elif kernel := _CUBIN_KERNEL.match(line) or _PTX_KERNEL.match(line):
            found[target].add(kernel[1])
    return dict(found)


def our_kernels_by_target(binary):
    found = defaultdict(set)
    for fatbin in binary.device.fatbins:
        for code in fatbin.codes:
            found[str(code)].update({*fatbin.kernels} - {*fatbin.left_out.get(code, ())})
    return dict(found)
