"""Published wheels, pinned, that have or lack a known fault."""

import hashlib
import os
import subprocess
import sys

from pipeline.build.packages import pip_install
from pipeline.cache import cached

# Version, platform, Python and SHA-256.
WHEELS = {
    "ctranslate2": (
        "4.5.0",
        "manylinux2014_x86_64",
        "3.12",
        "de3c5877fce31a0fcf3b5edbc8d4e6e22fd94a86c6b49680740ef41130efffc1",
    ),
    "qcs-sdk-python": (
        "0.21.13",
        "manylinux_2_28_x86_64",
        "3.10",
        "2c03c2a3fca3a290ae8db081366652552ffe93e709a888aea3e1b1d16984f1fa",
    ),
    "z3-solver": (
        "4.13.0.0",
        "manylinux2014_aarch64",
        "3.12",
        "9d622022a3511c059915c56b2c231c84b5c1be1b82f457d7560dda3d916474fe",
    ),
    "maturin": (
        "1.10.0",
        "macosx_11_0_universal2",
        "3.12",
        "9c395c8e8b870ce864c001dc6d6392b08d77db8032cee276fc47eea2885e2b78",
    ),
    "transformer-engine-cu13": (
        "2.11.0",
        "manylinux_2_28_aarch64",
        "3.12",
        "0f01df55df1817295385ded989b2d03d72ef32176401ff547fdffa38f93019ea",
    ),
    "apistar-peewee-orm": (
        "0.3.5",
        "any",
        "3.12",
        "10a39ad516cfa7d7f4a17df0125274ec52d9b80cf7792b9f25dddd1c6d116bf6",
    ),
    "python-dp": (
        "0.1.0",
        "any",
        "3.6",
        "05413bbd7ea961d0de2c483c392b7c675ee09afe63a58e4e2a6f6e54f49d2ab4",
    ),
    "executorch": (
        "1.1.0",
        "manylinux_2_28_x86_64",
        "3.12",
        "3e47235627d63e8b884fbfa628df3b2fb64e67cb92add553e55893cd927f03f3",
    ),
    "cupy-cuda13x": (
        "14.2.0",
        "manylinux2014_x86_64",
        "3.11",
        "f94843e54500a9c8c169135f79572bfaba946efe4f7178e834c227280c1b0c12",
    ),
    "bitsandbytes": (
        "0.50.2",
        "manylinux_2_24_x86_64",
        "3.12",
        "55348a9a4a21bfd99cf8c7b32fe67b4030ae5c2a05738e03c1747f65fa6ec283",
    ),
    "numpy": (
        "2.3.4",
        "manylinux_2_28_x86_64",
        "3.12",
        "4121c5beb58a7f9e6dfdee612cb24f4df5cd4db6e8261d7f4d7450a997a65d6a",
    ),
    "scikit-learn": (
        "1.9.1",
        "macosx_12_0_arm64",
        "3.12",
        "8c14ce41d561f7749f990b41d6703fe02c4669fbc485e598e069e0a1967b488e",
    ),
    "nvidia-nccl-cu13": (
        "2.32.7",
        "manylinux_2_27_x86_64",
        "3.12",
        "aeb74cd018c1825f5bd5a7c3420a288c648001368b85ac3c5569aa4e7658d4ca",
    ),
}


def real_wheel(name):
    version, platform, python, sha256 = WHEELS[name]
    # uv installs wheels and cannot download them, and its environments have no pip.
    pip = cached("test-tool", "pip", lambda site: pip_install(site, "pip"))

    def fill(folder):
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
        command += ["--platform", platform, "--python-version", python, f"{name}=={version}"]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(pip)}, check=True)
        (wheel,) = folder.glob("*.whl")
        with wheel.open("rb") as stream:
            assert hashlib.file_digest(stream, "sha256").hexdigest() == sha256

    (wheel,) = cached("test-wheel", sha256, fill).glob("*.whl")
    return wheel
