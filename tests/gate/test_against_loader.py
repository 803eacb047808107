"""Compare the gate with the real loader, on libraries with and without each fault."""

import shutil
import struct
import subprocess
import sys
import zipfile

import pytest

import pipeline
from pipeline.cache import cached_folder
from pipeline.supply.packages import pip_install
from tests.support.binaries import PLAIN, gcc_library, versioned_library
from tests.support.kernels import link, nvcc, unit
from tests.support.native import install, patchelf_folder
from tests.support.tools import conda_tool
from tests.support.wheels import found, pack

# Load a library as Python loads a module, with every symbol bound. If the library has a function
# `go`, that must return true.
LOAD = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
sys.exit(hasattr(library, "go") and not library.go())
"""
HERE = "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
CALLS_ANSWER = "int answer(void); int go(void) { return answer(); }"
TEMPLATE = "namespace ops { template <class T> T scale(T x)BODY }\n"
TEMPLATE += 'extern "C" int go() { return ops::scale(2.0f); }'
OPERATOR = 'struct V {}; int operator+(V, V)BODY extern "C" int go() { return V() + V(); }'
LOCAL_STATIC = 'volatile int one = 1; extern "C" int go() { static int n = one; return n; }'
OPENS_SIBLING = '#include <dlfcn.h>\nint go(void) { return !!dlopen("libsibling.so", RTLD_NOW); }'


def load(python, library):
    return subprocess.run([python, "-c", LOAD, library], env={}, capture_output=True, text=True)


def alone(*arguments, **options):
    return {"libk.so": gcc_library("libk.so", *arguments, **options)}


def with_sibling(code, *flags):
    sibling = gcc_library("libsibling.so", code)
    return {"libsibling.so": sibling} | alone(CALLS_ANSWER, sibling, HERE, *flags)


def relocatable(device_linked):
    part = unit("80", "attention_fwd", "-rdc=true")
    if device_linked:
        return {"libk.so": link(part, archs="80", flags=("-rdc=true",))}
    return {"libk.so": nvcc("13.0", "libk.so", "", "-shared", "--no-device-link", part)}


def version_need(removed):
    sibling = versioned_library("libsibling.so", "SIBLING_1")
    library = gcc_library("libk.so", CALLS_ANSWER, sibling, HERE)

    def fill(folder):
        copy = shutil.copy(library, folder)
        command = [patchelf_folder() / "patchelf", "--remove-needed", "libsibling.so", copy]
        subprocess.run(command, check=True)

    if removed:
        library = cached_folder("test-library", ["unneeded", str(library)], fill) / "libk.so"
    return {"libsibling.so": sibling, "libk.so": library}


def version_lost(symbol="answer", version="SIBLING_1"):
    """Ship a different build of the sibling library from the one that was linked."""
    linked = versioned_library("libsibling.so", "SIBLING_1")
    shipped = versioned_library("libsibling.so", version, symbol)
    return {"libsibling.so": shipped} | alone(CALLS_ANSWER, linked, HERE)


def thread_local(size, model="initial-exec", align=1):
    code = f"_Alignas({align}) __thread char room[{size}]; int go(void) {{ return ++room[1]; }}"
    return alone(code, f"-ftls-model={model}", "-lc")


def thread_local_of_sibling(size):
    sibling = gcc_library("libsibling.so", f"__thread char room[{size}];")
    code = "extern __thread char room[]; int go(void) { return ++room[1]; }"
    return {"libsibling.so": sibling} | alone(code, "-ftls-model=initial-exec", sibling, HERE)


def below_an_rpath(own_path):
    """Chain three libraries under the top one's RPATH. A RUNPATH in the middle one disables it."""
    end = gcc_library("libend.so")
    middle = gcc_library("libmid.so", CALLS_ANSWER, end, *own_path)
    top = alone("", middle, "-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib")
    return top | {"lib/libmid.so": middle, "lib/libend.so": end}


def opening(*flags):
    return {"libsibling.so": gcc_library("libsibling.so")} | alone(OPENS_SIBLING, "-lc", *flags)


def last_segment_changed(shift=0, align=1 << 12):
    """Damage a library in the way that `strip` does after patchelf has changed it."""
    data = bytearray(gcc_library("libk.so", "int n = 1; int go(void) { return n; }").read_bytes())
    (start,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    last = max(
        at for at in range(start, start + 56 * count, 56) if data[at : at + 4] == b"\1\0\0\0"
    )
    offset, size = struct.unpack_from("<Q16xQ", data, last + 8)
    if shift:
        moved = len(data) + -len(data) % 4096 + offset % 4096 + shift
        data = data.ljust(moved, b"\0") + data[offset : offset + size]
        struct.pack_into("<Q", data, last + 8, moved)
    struct.pack_into("<Q", data, last + 48, align)
    return {"libk.so": bytes(data)}


# For each case: the faulty files, the working files, the rule, and the loader's message.
TWINS = {
    "c-function": (
        lambda: alone(CALLS_ANSWER, "-lc"),
        lambda: alone(PLAIN + CALLS_ANSWER, "-lc"),
        "undefined-symbol",
        "undefined symbol: answer",
    ),
    "template": (
        lambda: alone(TEMPLATE.replace("BODY", ";"), "-lstdc++", language="c++"),
        lambda: alone(TEMPLATE.replace("BODY", "{ return x; }"), "-lstdc++", language="c++"),
        "undefined-symbol",
        "undefined symbol: _ZN3ops5scale",
    ),
    "weak-symbol": (
        lambda: alone("extern int n; int go(void) { return !&n || n; }"),
        lambda: alone("extern int n __attribute__((weak)); int go(void) { return !&n || n; }"),
        "undefined-symbol",
        "undefined symbol: n",
    ),
    "hidden-in-sibling": (
        lambda: with_sibling(f'__attribute__((visibility("hidden"))) {PLAIN}'),
        lambda: with_sibling(PLAIN),
        "undefined-symbol",
        "undefined symbol: answer",
    ),
    "lost-from-sibling": (
        lambda: version_lost("other"),
        lambda: version_lost("answer"),
        "undefined-symbol",
        "undefined symbol: answer",
    ),
    "version-lost-from-sibling": (
        lambda: version_lost(version="SIBLING_2"),
        version_lost,
        "undefined-symbol",
        "version `SIBLING_1' not found",
    ),
    "name-with-an-underscore": (
        lambda: alone(CALLS_ANSWER.replace("answer", "_pkg_launch")),
        lambda: alone("int *__errno_location(void); int go(void) { return !!__errno_location(); }"),
        "undefined-symbol",
        "undefined symbol: _pkg_launch",
    ),
    "operator": (
        lambda: alone(OPERATOR.replace("BODY", ";"), "-lstdc++", language="c++"),
        lambda: alone(OPERATOR.replace("BODY", "{ return 1; }"), "-lstdc++", language="c++"),
        "undefined-symbol",
        "undefined symbol: _Zpl",
    ),
    "c++-linked-as-c": (
        lambda: alone(LOCAL_STATIC, "-fno-exceptions", language="c++"),
        lambda: alone(LOCAL_STATIC, "-fno-exceptions", "-lstdc++", language="c++"),
        "undefined-symbol",
        "undefined symbol: __cxa_guard",
    ),
    "static-tls-of-sibling": (
        lambda: thread_local_of_sibling(8192),
        lambda: thread_local_of_sibling(64),
        "static-tls",
        "static TLS",
    ),
    "static-tls-by-alignment": (
        lambda: thread_local(128, align=128),
        lambda: thread_local(128, align=64),
        "static-tls",
        "static TLS",
    ),
    "not-device-linked": (
        lambda: relocatable(device_linked=False),
        lambda: relocatable(device_linked=True),
        "undefined-symbol",
        "undefined symbol: __cudaRegisterLinkedBinary",
    ),
    "version-need": (
        lambda: version_need(removed=True),
        lambda: version_need(removed=False),
        "unresolved-library",
        "Assertion",
    ),
    "segment-off-its-page": (
        lambda: last_segment_changed(shift=8),
        lambda: last_segment_changed(shift=4096),
        "page-size",
        "aligned",
    ),
    "large-static-tls": (
        lambda: thread_local(4096, "initial-exec"),
        lambda: thread_local(4096, "global-dynamic"),
        "static-tls",
        "static TLS",
    ),
    "static-tls-by-size": (
        lambda: thread_local(1800, "initial-exec"),
        lambda: thread_local(512, "initial-exec"),
        "static-tls",
        "static TLS",
    ),
    "sibling-opened-by-name": (opening, lambda: opening(HERE), "unresolved-library", ""),
}


def unpacked(folder, files, **options):
    wheel = pack(folder, {f"pkg/{name}": content for name, content in files.items()}, **options)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return pipeline.verify(wheel), folder / "pkg/libk.so"


@pytest.mark.parametrize("name", TWINS)
def test_the_gate_fails_what_the_loader_fails(tmp_path, name):
    faulty, _, rule, words = TWINS[name]
    report, library = unpacked(tmp_path, faulty())
    loaded = load(sys.executable, library)
    assert loaded.returncode != 0
    assert words in loaded.stderr
    assert rule in found(report)


@pytest.mark.parametrize("name", TWINS)
def test_the_gate_passes_what_the_loader_passes(tmp_path, name):
    report, library = unpacked(tmp_path, TWINS[name][1]())
    loaded = load(sys.executable, library)
    assert loaded.returncode == 0, loaded.stderr
    assert report.findings == ()


@pytest.mark.parametrize("own_path", [[], [f"{HERE}/elsewhere"]], ids=["none", "runpath"])
def test_an_rpath_serves_only_the_libraries_that_have_no_runpath(tmp_path, own_path):
    report, library = unpacked(tmp_path, below_an_rpath(own_path))
    loads = load(sys.executable, library).returncode == 0
    assert (loads, not report.findings) == (not own_path, not own_path)


@pytest.mark.parametrize(("align", "loads"), [(1 << 21, False), (1 << 12, True)])
def test_old_glibc_holds_a_segment_to_its_stated_alignment(tmp_path, align, loads):
    files = last_segment_changed(align=align)
    report, library = unpacked(tmp_path, files, tag="py3-none-manylinux_2_28_x86_64")
    loader = next(conda_tool("sysroot_linux-64=2.28").parent.rglob("ld-2.28.so"))
    listed = subprocess.run([loader, "--list", library], capture_output=True, text=True)
    assert (listed.returncode == 0, report.ok) == (loads, loads), listed.stderr
    assert unpacked(tmp_path, files, tag="py3-none-manylinux_2_35_x86_64")[0].ok


def from_pypi(requirement, soname):
    site = cached_folder("test-tool", requirement, lambda site: pip_install(site, requirement))
    return next(site.rglob(soname))


@pytest.mark.parametrize(
    ("library", "requires", "words"),
    [
        ("nvjitlink", "nvidia-nvjitlink-cu12>=12.1", "needs nvJitLink 12.4 or newer"),
        ("nvjitlink", "nvidia-nvjitlink-cu12>=12.4", None),
        ("cuda_runtime", "six>=1.16", "libcudart.so.12"),
        ("cuda_runtime", "nvidia-cuda-runtime-cu12>=12.4", None),
    ],
)
def test_nvidias_libraries_at_the_lowest_versions_that_a_wheel_allows(
    tmp_path, library, requires, words
):
    package, soname, function = {
        "nvjitlink": ("nvjitlink-cu12", "libnvJitLink.so.12", "__nvJitLinkCreate_12_4"),
        "cuda_runtime": ("cuda-runtime-cu12", "libcudart.so.12", "cudaMalloc"),
    }[library]
    linked = from_pypi(f"nvidia-{package}==12.4.127", soname)
    code = f"void {function}(void); void *address = {function};"
    files = {"pkg/libk.so": gcc_library("libk.so", code, linked, f"{HERE}/../nvidia/{library}/lib")}
    wheel = pack(tmp_path, files, requires=[requires])
    python = install(wheel, tmp_path / "venv", "--resolution", "lowest")
    loaded = load(python, next((tmp_path / "venv/lib").rglob("libk.so")))
    report = pipeline.verify(wheel)
    assert (loaded.returncode == 0, report.ok) == (not words, not words), loaded.stderr
    assert [words in each.message for each in report.findings] == [True] * bool(words)
