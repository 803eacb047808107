"""Time `pipeline verify` against the least that any checker must do, and against today's tools.

    python -m benchmarks.verify [ROUNDS]     the ratios, on three published wheels
    python -m benchmarks.verify large        peak memory, on a wheel of 2 GB that it makes

Each figure is the median of whole processes, run in turn so that all meet the same noise.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from pipeline.cache import cached_folder
from pipeline.supply.packages import pip_install
from tests.support.command import PIPELINE, ROOT
from tests.support.real_wheels import real_wheel
from tests.support.wheels import pack

FLOOR = """
import hashlib, sys, zipfile
from isal import isal_zlib
zipfile.zlib, zipfile.crc32 = isal_zlib, isal_zlib.crc32
with zipfile.ZipFile(sys.argv[1]) as archive:
    for info in archive.infolist():
        with archive.open(info) as member:
            hashlib.file_digest(member, "sha256")
"""
# cuobjdump is given only the libraries that have device code, which favours it.
TOOLS = """
"$1" -m auditwheel show "$3"
folder=$(mktemp -d) && unzip -q "$3" -d "$folder"
grep -rlF --include='*.so*' .nv_fatbin "$folder" | xargs -n1 "$2" -all -lelf -lptx
rm -r "$folder"
"""
# A child's peak counts its parent's memory up to the exec, so a small process starts it.
MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
"""


def measure(*command):
    """Wall seconds, CPU seconds and peak megabytes."""
    output = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command])
    return tuple(map(float, output.split()))


def compare(wheel, rounds, tools=None):
    commands = {
        "floor": (sys.executable, "-c", FLOOR, wheel),
        "verify": (PIPELINE, "verify", "--json", wheel),
        "gpu": (PIPELINE, "verify", "--json", "--gpu", "H100", wheel),
    } | ({"tools": ("sh", "-c", TOOLS, "sh", sys.executable, tools, wheel)} if tools else {})
    assert b'"native"' in subprocess.run(commands["verify"], capture_output=True).stdout
    subprocess.run(commands["floor"], check=True)
    runs = [{name: measure(*words) for name, words in commands.items()} for _ in range(rounds)]

    def median(name, column=0):
        return statistics.median(run[name][column] for run in runs)

    line = (
        f"{wheel.name.split('-')[0]:18} floor {median('floor'):.2f} s, verify"
        f" {median('verify'):.2f} s: {median('verify') / median('floor'):.2f}x the floor"
        f" ({median('verify', 1) / median('floor', 1):.2f}x in CPU time),"
        f" with --gpu {median('gpu') / median('floor'):.2f}x,"
        f" peak {max(run[name][2] for run in runs for name in ('verify', 'gpu')):.0f} MB"
    )
    if tools:
        line += f"; tools {median('tools'):.2f} s: {median('tools') / median('verify'):.1f}x"
    print(line, flush=True)


def large(folder):
    """Ten copies of NCCL, and one more that is padded to over 4 GiB."""
    with zipfile.ZipFile(real_wheel("nvidia-nccl-cu13")) as archive:
        library = archive.read("nvidia/nccl/lib/libnccl.so.2")
    wheel = pack(folder, {})
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for number in range(10):
            archive.writestr(f"pkg/lib{number}.so", library)
        archive.compresslevel = 1
        with archive.open("pkg/libhuge.so", "w", force_zip64=True) as member:
            member.writelines([library, *[bytes(1 << 20)] * 4096])
    print(f"{wheel.stat().st_size / 1e9:.1f} GB")
    return wheel


def main(word="5"):
    compileall.compile_dir(ROOT / "pipeline", quiet=1)  # as an installer would have
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, {time.strftime('%F')}")
    if word == "large":
        with tempfile.TemporaryDirectory() as folder:
            compare(large(Path(folder)), 1)
        return
    site = cached_folder(
        "test-tool", "cuobjdump", lambda at: pip_install(at, "nvidia-cuda-cuobjdump")
    )
    cuobjdump = next(site.rglob("bin/cuobjdump"))
    for name in ("cupy-cuda13x", "bitsandbytes", "nvidia-nccl-cu13"):
        compare(real_wheel(name), int(word), cuobjdump if "nccl" not in name else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
