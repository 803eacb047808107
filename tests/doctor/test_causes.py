"""Test the known causes on the output of real tools, and on logs as people save them."""

import gzip
import os
import re
import string
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.cache import cached_folder
from pipeline.cuda.toolkits import CudaVersion
from pipeline.doctor.causes import find_causes, known_causes
from pipeline.errors import UsageError
from pipeline.supply.packages import pip_install
from pipeline.supply.toolkit import supply_toolkit
from tests.support.command import ROOT


@pytest.fixture(scope="module")
def tools():
    """Return environment variables that put the toolkit and CMake on PATH."""
    toolkit = supply_toolkit(CudaVersion(13, 0), SimpleNamespace(step=print))
    cmake = cached_folder(
        "test-tool", "cmake 4.1", lambda at: pip_install(at, "cmake==4.1.*", "ninja")
    )
    path = [toolkit.home / "bin", cmake / "cmake/data/bin", cmake / "bin", "/usr/bin", "/bin"]
    path.insert(3, Path(sys.executable).parent)
    return {"PATH": os.pathsep.join(map(str, path)), "TOOLKIT": str(toolkit.home), "LC_ALL": "C"}


def run(script, folder, tools):
    with (folder / "log").open("wb") as log:
        done = subprocess.run(["bash", "-c", script], cwd=folder, env=tools, stdout=log, stderr=log)
    return done.returncode, folder / "log"


def cause_ids(text, folder):
    (folder / "log").write_bytes(text.encode() if isinstance(text, str) else text)
    return [cause.id for cause in find_causes(folder / "log")]


def include(header):
    return f"echo '#include <{header}>' > a.cpp; g++ -nostdinc -I. -c a.cpp"


def cmake(*lines):
    return f"printf '%s\\n' {' '.join(map(repr, lines))} > CMakeLists.txt; cmake -GNinja -B build"


def load(source, flags=""):
    return (
        f"echo '{source}' > a.cpp; g++ -shared -fPIC a.cpp -o a.so {flags}; rm -f lib*;"
        "python -c 'import ctypes; ctypes.CDLL(\"./a.so\")'"
    )


def load_without(soname):
    return f"g++ -shared -x c++ /dev/null -Wl,-soname,{soname} -o libx.so;" + load(
        "", "-Wl,--no-as-needed -L. -lx"
    )


def runtime_error(number):
    """Return a script that prints the CUDA runtime's message for this error number."""
    return (
        "python -c 'import ctypes, os, sys;"
        'say = ctypes.CDLL(os.environ["TOOLKIT"] + "/lib64/libcudart.so").cudaGetErrorString;'
        f"say.restype = ctypes.c_char_p; sys.exit(say({number}).decode())'"
    )


PROJECT = ("cmake_minimum_required(VERSION 3.20)", "project(a NONE)")
KERNEL = "echo '__global__ void k() {%s}' > a.cu; nvcc -cubin a.cu"
PTXAS = (
    "printf '.version %s\\n.target sm_80\\n.address_size 64\\n' > a.ptx; ptxas -arch sm_80 a.ptx"
)
PROVOKED = [
    ("no-kernel-image", runtime_error(209)),
    ("unsupported-ptx", runtime_error(222)),
    ("driver-too-old", runtime_error(35)),
    ("driver-mismatch", runtime_error(803)),
    ("driver-mismatch", runtime_error(804)),
    ("driver-library-missing", runtime_error(34)),
    ("no-gpu", runtime_error(100)),
    ("unsupported-arch", KERNEL % "" + " -arch sm_70"),
    ("unsupported-arch", KERNEL % "" + " -gencode arch=compute_101,code=sm_101"),
    ("instruction-needs-arch", KERNEL % 'asm("wgmma.fence.sync.aligned;");' + " -arch sm_80"),
    ("ptxas-too-old", PTXAS % "9.9"),
    ("compiler-too-new", KERNEL % "" + " -Xcompiler -U__GNUC__,-D__GNUC__=99"),
    ("compiler-missing", KERNEL % "" + " -ccbin ./no-such-g++"),
    ("compiler-too-old", "g++ -std=c++29 -c -x c++ /dev/null"),
    ("compiler-killed", "g++ -wrapper 'sh,-c,kill -9 $$' -c -x c++ /dev/null"),
    ("compiler-killed", "sh -c 'kill -9 $$'; exit 1"),
    (
        "compiler-killed",
        "echo 'char a[1 << 30] = {[(1 << 30) - 1] = 1, [0 ... 1 << 29] = 2};' > a.c;"
        "ulimit -v 120000; g++ -x c -c a.c",
    ),
    ("disk-full", "g++ -E -x c++ /dev/null -o /dev/full"),
    ("nvidia-header-missing", include("cudnn.h")),
    ("nvidia-header-missing", include("nccl.h")),
    ("nvidia-header-missing", include("cusolverDn.h")),
    ("toolkit-missing", include("cuda_runtime.h")),
    ("toolkit-missing", "PATH=; nvcc a.cu"),
    ("cccl-missing", include("thrust/complex.h") + " -I $TOOLKIT/include"),
    ("python-header-missing", include("Python.h")),
    ("torch-missing", include("torch/extension.h")),
    ("torch-missing", "python -S -c 'import torch'"),
    ("submodules-missing", include("oneapi/dnnl/dnnl.hpp")),
    (
        "submodules-missing",
        "mkdir -p 3rdparty/x;" + cmake(*PROJECT, "add_subdirectory(3rdparty/x)"),
    ),
    ("submodules-missing", cmake(*PROJECT, "add_subdirectory(third_party/x)")),
    ("submodules-missing", include("cudnn_frontend.h")),
    ("header-missing", include("opencv2/core.hpp")),
    ("driver-stub-missing", "ld -shared -nostdlib -lcuda"),
    ("nvidia-library-not-linked", "ld -shared -nostdlib -lcudnn"),
    ("cmake-too-old", cmake("cmake_minimum_required(VERSION 99.1)")),
    ("cmake-too-new", cmake("cmake_minimum_required(VERSION 3.1)")),
    ("cmake-stale-tree", cmake(*PROJECT) + "; cmake -G 'Unix Makefiles' -B build"),
    (
        "relocation-overflow",
        "echo 'static char a[3L << 29], b[3L << 29], c[8];"
        "char *f(int i) { return i > 1 ? a : i ? b : c; }' > a.cpp; g++ -shared -fPIC a.cpp",
    ),
    (
        "not-position-independent",
        "echo 'int a; int *f() { return &a; }' > a.cpp; g++ -fno-pic -c a.cpp; g++ -shared a.o",
    ),
    (
        "torch-symbol",
        load("namespace c10::cuda { int SetDevice(int); } auto f = c10::cuda::SetDevice;"),
    ),
    ("torch-symbol", load("namespace at { struct T { int n() const; }; } auto f = &at::T::n;")),
    ("nvidia-symbol", load('extern "C" int ncclCommShrink(); auto f = ncclCommShrink;')),
    ("torch-not-loaded", load_without("libc10.so")),
    ("torch-without-cuda", load_without("libtorch_cuda.so")),
    ("cuda-library-missing", load_without("libcublas.so.1")),
    ("cudnn-nccl-missing", load_without("libcudnn.so.99")),
    ("library-missing", load_without("libopencv_core.so.1")),
]


@pytest.mark.parametrize(("cause", "script"), PROVOKED, ids=[cause for cause, _ in PROVOKED])
def test_a_real_failure_gives_its_cause_and_no_other(cause, script, tmp_path, tools):
    code, log = run(script, tmp_path, tools)
    assert code
    assert [each.id for each in find_causes(log)] == [cause], log.read_text()


# These errors are quoted, because causing them needs a GPU, another system or a large library.
QUOTED = [
    ("no-kernel-image", "Check failed: e == cudaSuccess: no kernel image available"),
    (
        "cublas-not-initialized",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate`",
    ),
    ("cudnn-arch-mismatch", "cuDNN error: CUDNN_STATUS_ARCH_MISMATCH"),
    ("feature-off", "mxnet.base.MXNetError: NCCL is disabled"),
    ("feature-off", "MXNetError: Build with USE_OPENCV=1 for image io."),
    ("feature-off", "Build with USE_OPENCV=1 for image io"),
    ("torch-missing", "      RuntimeError: This package needs Torch to build."),
    ("nvidia-header-missing", "cudnn.h: No such file or directory"),
    ("nvidia-header-missing", "util.h:10:10: fatal error: 'nccl.h' file not found"),
    ("cuda-library-missing", "OSError: libcublas.so.12: cannot open shared object file"),
    (
        "empty-meta-package",
        "RuntimeError: Found empty `transformer-engine` meta package installed.",
    ),
    (
        "package-versions-differ",
        "AssertionError: Transformer Engine package version mismatch. Found",
    ),
    ("torch-symbol", "RuntimeError: operator torchvision::nms does not exist"),
    (
        "torch-symbol",
        "dlopen(_C.so, 0x0002): symbol not found in flat namespace '__ZN3c104cuda1fEv'",
    ),
    (
        "torch-cuda-mismatch",
        "The detected CUDA version (13.0) mismatches the version that was used to compile",
    ),
    ("unsupported-arch", "ValueError: Unknown CUDA arch (12.1) or GPU not supported"),
    ("compiler-killed", "nvcc error   : 'cicc' died due to signal 9 (Kill signal)"),
    ("compiler-killed", "FAILED: [code=137] flash_fwd.o"),
    ("compiler-killed", "  Killed"),
    ("compiler-killed", "sccache: Compiler killed by signal 9"),
    ("driver-library-missing", "ImportError: libcuda.so.1: cannot open shared object file"),
    ("driver-mismatch", "Failed to initialize NVML: Driver/library version mismatch"),
    (
        "executable-stack",
        "liba.so: cannot enable executable stack as shared object requires: Invalid argument",
    ),
    ("glibc-too-old", "/lib64/libc.so.6: version `GLIBC_2.34' not found (required by a.so)"),
    ("libstdcxx-too-old", "libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by a.so)"),
    ("two-openmp-runtimes", "OMP: Error #15: Initializing libomp.dylib, but found libomp.dylib"),
    (
        "wheel-does-not-fit",
        "ERROR: a-1-cp312-cp312-linux_aarch64.whl is not a supported wheel on this platform.",
    ),
    ("engine-not-answering", "Cannot connect to the Docker daemon at unix:///run/docker.sock."),
]


@pytest.mark.parametrize(("cause", "line"), QUOTED)
def test_a_quoted_failure_gives_its_cause(cause, line, tmp_path):
    assert cause_ids(line, tmp_path) == [cause]


def test_every_cause_is_tested_and_can_fill_its_blanks():
    assert {each.id for each in known_causes()} == {cause for cause, _ in PROVOKED + QUOTED}
    for cause in known_causes():
        blanks = {name for _, name, _, _ in string.Formatter().parse(cause.message + cause.fix)}
        assert all(blanks - {None} <= pattern.groupindex.keys() for pattern in cause.patterns)


def test_the_reference_lists_every_cause():
    table = (ROOT / "docs/reference/doctor.md").read_text().partition("## Causes")[2]
    assert re.findall(r"^\| `(.+?)`", table, re.MULTILINE) == [each.id for each in known_causes()]


def test_a_successful_noisy_build_has_no_cause(tmp_path, tools):
    (tmp_path / "a.cu").write_text(
        "__global__ void k(unsigned *a) { int unused; *a = -1; }\n"
        "void run() { k<<<1, 1>>>(nullptr); }\n"
        'const char *f(cudaError_t e) { char *s = "no kernel image is available"; return s; }\n'
    )
    (tmp_path / "b.cpp").write_text(
        "#include <driver_types.h>\n"
        'int g(cudaError e) { char *s = "cudnn.h: No such file"; switch (e) {} }'
    )
    (tmp_path / "c.s").write_text(".text\n")
    script = cmake(
        *PROJECT,
        "enable_language(CXX)",
        "find_package(NCCL)",
        "include(CheckIncludeFileCXX)",
        "check_include_file_cxx(cudnn.h HAVE_CUDNN)",
    )
    script += (
        " && nvcc -v -Xptxas -v -Xcompiler -fPIC -arch sm_90 -c a.cu"
        " && g++ -Wall -fPIC -shared -I $TOOLKIT/include a.o b.cpp c.s"
    )
    code, log = run(script, tmp_path, tools)
    assert code == 0, log.read_text()
    text = log.read_text()
    assert "cudaErrorNoKernelImageForDevice" in text
    assert "cudnn.h: No such file" in text
    assert find_causes(log) == []


def test_a_skipped_test_and_the_doctors_own_notes_give_nothing(tmp_path):
    lines = (
        "SKIPPED [2] test_a.py:9: No CUDA GPUs are available\n"
        "note     engine     docker does not answer: Cannot connect to the Docker daemon\n"
    )
    assert cause_ids(lines, tmp_path) == []


def test_a_python_warning_counts_only_where_it_is_how_the_fault_shows(tmp_path):
    warning = "/site/torch/cuda/__init__.py:184: UserWarning: CUDA initialization: "
    assert cause_ids(warning + "Error 34: CUDA driver is a stub library", tmp_path) == []
    assert cause_ids(warning + "The NVIDIA driver on your system is too old", tmp_path) == [
        "driver-too-old"
    ]


CLEAN = [
    "[1/3] Building CXX object a.o",
    "a.cpp:1:10: fatal error: cudnn.h: No such file or directory",
    "    1 | #include <cudnn.h>",
    "Killed",
    "ninja: build stopped: subcommand failed.",
]
STAMP = "2026-12-25T14:10:36.1234567Z "
SAVED = {
    "CRLF": "\r\n".join(CLEAN),
    "GitHub's raw log": "\ufeff" + "".join(f"{STAMP}{line}\n" for line in CLEAN),
    "gh run view": "".join(f"build (cu130)\tBuild\t{STAMP}^[[1m{line}^[[0m\n" for line in CLEAN),
    "indented by pip": "".join(f"      {line}\n" for line in CLEAN),
    "after a progress bar": "\n".join(f"10%\r50%\r\x1b[K{line}" for line in CLEAN),
    "Latin-1": "\n".join(["caf\xe9", *CLEAN[1:]]).encode("latin-1"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_log_as_it_was_saved_reads_as_the_clean_one(saved, tmp_path):
    assert cause_ids("\n".join(CLEAN), tmp_path) == ["nvidia-header-missing", "compiler-killed"]
    clean = find_causes(tmp_path / "log")
    assert [(cause.line, cause.text) for cause in clean] == [(2, CLEAN[1]), (4, "Killed")]
    cause_ids(saved, tmp_path)
    assert find_causes(tmp_path / "log") == clean


def test_the_compilers_own_colours_change_nothing(tmp_path, tools):
    plain = find_causes(run(include("nccl.h"), tmp_path, tools)[1])
    _, log = run(include("nccl.h") + " -fdiagnostics-color=always", tmp_path, tools)
    assert b"\x1b[" in log.read_bytes()
    assert find_causes(log) == plain != []


@pytest.mark.parametrize("data", [CLEAN[1].encode("utf-16"), gzip.compress(b"Killed", mtime=0)])
def test_a_log_that_is_not_utf8_text_is_refused(data, tmp_path):
    with pytest.raises(UsageError, match="not UTF-8 text"):
        cause_ids(data, tmp_path)


def test_a_cause_deep_in_a_long_log_has_its_line_number(tmp_path):
    command = "nvcc -gencode arch=compute_90,code=sm_90 -I/src/third_party/cutlass -c kernel.cu\n"
    huge = "x" * 3_000_000
    text = f"{command * 20_000}{huge}\n{'-I/a ' * 900}{CLEAN[1]}{' -lb' * 900}\n{command}"
    assert cause_ids(text, tmp_path) == ["nvidia-header-missing"]
    (cause,) = find_causes(tmp_path / "log")
    assert cause.line == 20_002
    assert CLEAN[1] in cause.text
    assert len(cause.text) < 320


def test_a_broad_cause_is_still_found_after_a_narrow_one_took_its_first_line(tmp_path):
    text = f"{CLEAN[1]}\n" * 3 + "b.cpp:1:10: fatal error: png.h: No such file or directory"
    assert cause_ids(text, tmp_path) == ["nvidia-header-missing", "header-missing"]


def test_the_quoted_line_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "from-this-machine")
    secrets = "https://me:hunter22@host/x HF_TOKEN=elsewhere from-this-machine ghp_" + "a" * 36
    cause_ids(f"{secrets}: No space left on device", tmp_path)
    (cause,) = find_causes(tmp_path / "log")
    assert cause.text == "https://***@host/x HF_TOKEN=*** *** ***: No space left on device"


@given(st.lists(st.sampled_from([line for _, line in QUOTED]) | st.text(max_size=12), max_size=8))
def test_any_text_can_be_read(tmp_path_factory, pieces):
    log = tmp_path_factory.getbasetemp() / "any.log"
    log.write_text("a line that is long enough\n" + "".join(pieces), encoding="utf-8")
    for cause in find_causes(log):
        assert 2 <= cause.line <= log.read_bytes().count(b"\n") + 1
        assert cause.text.isprintable()
