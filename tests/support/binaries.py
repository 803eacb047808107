"""Real libraries for any platform, compiled once from a few lines of C and kept in the cache."""

import os
import subprocess

from pipeline.cache import cached_folder
from pipeline.supply.packages import pip_install

PLAIN = "int answer(void) { return 42; }"


def gcc_library(name, code=PLAIN, *flags, language="c"):
    """A library for this machine. Flags may be the paths of other libraries."""

    def fill(folder):
        command = ["g++", "-x", language, "-", "-x", "none", "-shared", "-fPIC", "-nostdlib"]
        command += [f"-Wl,-soname,{name}", "-Wl,--no-as-needed", *flags, "-o", folder / name]
        subprocess.run(command, input=code.encode(), check=True)

    return cached_folder("test-library", [name, code, flags, language], fill) / name


def versioned_library(name, version, function="answer"):
    """A library whose one function has that symbol version."""
    text = f"{version} {{ global: {function}; }};"
    script = (
        cached_folder("test-map", text, lambda folder: (folder / "map").write_text(text)) / "map"
    )
    return gcc_library(name, PLAIN.replace("answer", function), f"-Wl,--version-script={script}")


def zig_library(name, target, code=PLAIN, *flags):
    """For a target such as `aarch64-macos.12.0`, `aarch64-linux-gnu` or `x86_64-windows-gnu`."""
    site = cached_folder("test-tool", "zig", lambda site: pip_install(site, "ziglang==0.14.1"))

    def fill(folder):
        (folder / "code.c").write_text(code)
        command = [site / "ziglang/zig", "build-lib", "-dynamic", "-target", target, "code.c"]
        command += ["-fno-compiler-rt", "-OReleaseSmall", f"-femit-bin={name}"]
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "zig"))
        subprocess.run([*command, *flags], cwd=folder, env=os.environ | caches, check=True)

    return cached_folder("test-library", [name, target, code, flags], fill) / name


def universal(*slices):
    """The bytes of one Mach-O file that holds these."""
    header, body = b"\xca\xfe\xba\xbe" + len(slices).to_bytes(4), b""
    for data in (path.read_bytes() for path in slices):
        cpu = (int.from_bytes(data[at : at + 4], "little") for at in (4, 8))
        header += b"".join(n.to_bytes(4) for n in (*cpu, 16384 + len(body), len(data), 14))
        body += data + bytes(-len(data) % 16384)
    return header.ljust(16384, b"\0") + body
