"""A kept object is used only while nvcc would make the same one."""

import os
import subprocess
from pathlib import Path

import pytest

from pipeline.build.inside import objects
from pipeline.build.toolkit import supply_toolkit
from pipeline.cli.output import Stderr
from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from tests.support.builds import write

FILES = {
    "src/k.cu": """
        #include "common.h"
        #include <deep/er.h>
        #if __CUDA_ARCH__ == 900
        #include <hopper.h>
        #endif
        #ifndef __CUDA_ARCH__
        #include <host only.h>
        #endif
        #if __has_include(<optional.h>)
        #endif
        __global__ void k() {}
        """,
    "first/unrelated.h": "",
    "second/common.h": "",
    "second/deep/er.h": "",
    "second/hopper.h": "",
    "second/host only.h": "",
}
FLAGS = f"-Ifirst -isystem second {Archs.parse('80 90').gencode}"
WORDS = [*FLAGS.split(), "-c", "src/k.cu", "-o", "k.o"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("compiled"), FILES)
    nvcc = supply_toolkit(CudaVersion(13, 0), Stderr()).nvcc
    env = os.environ | {objects.REPORT_VARIABLE: str(folder / "report")}
    subprocess.run([nvcc, *WORDS], cwd=folder, env=env, check=True)
    return folder


@pytest.fixture
def restores(compiled, tmp_path, monkeypatch):
    """In another folder with the same files: whether a command gets the kept object."""
    monkeypatch.chdir(compiled)
    objects.keep(objects.Command(WORDS, "nvcc"), "src/k.cu", Path("report"), tmp_path / "store")
    monkeypatch.chdir(write(tmp_path, FILES))

    def restore(words=WORDS, toolchain="nvcc"):
        return objects.restore(objects.Command(words, toolchain), tmp_path / "store")

    return restore


def test_another_pythons_include_folder_and_output_do_not_matter(restores, compiled, tmp_path):
    write(tmp_path, {"python3.12/Python.h": "", "first/new.h": "", "src/other.cu": ""})
    assert restores(["-I", "python3.12", *WORDS, "--threads", "4", "-o=b.o", "-MF", "b.d"])
    assert Path("b.o").read_bytes() == (compiled / "k.o").read_bytes()
    assert "second/host\\ only.h" in Path("b.d").read_text()


@pytest.mark.parametrize(
    "name",
    [
        "src/k.cu",
        "second/common.h",
        "second/hopper.h",
        "second/host only.h",
        "first/common.h",
        "src/common.h",
        "first/deep/er.h",
        "first/cuda_runtime.h",
        "first/optional.h",
    ],
)
def test_an_edit_or_a_file_that_would_now_be_found_is_a_miss(restores, tmp_path, name):
    assert restores()
    write(tmp_path, {name: "// changed"})
    assert not restores()


def test_other_flags_compilers_and_variables_are_a_miss(restores, monkeypatch):
    assert not restores(["-DX", *WORDS])
    assert not restores(WORDS[:1] + WORDS[3:])
    assert not restores(toolchain="another nvcc")
    for name in ("NVCC_APPEND_FLAGS", "PTXAS_FLAGS"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "-O0")
            assert not restores()


def test_a_damaged_entry_is_a_miss(restores, tmp_path):
    for entry in (tmp_path / "store").glob("*/*/*"):
        entry.write_bytes(entry.read_bytes()[:-3])
    assert not restores()


@pytest.mark.parametrize("text", ["auto t = __TIME__;", "#if __has_include(SOME_MACRO)"])
def test_a_file_with_inputs_that_cannot_be_seen_is_not_kept(compiled, tmp_path, monkeypatch, text):
    monkeypatch.chdir(write(tmp_path, FILES | {"second/common.h": text, "k.o": ""}))
    objects.keep(objects.Command(WORDS, ""), "src/k.cu", compiled / "report", tmp_path / "store")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    "flags",
    ["--options-file x.rsp", "@x", "--keep", "-Xcompiler=-march=native", "-Xcompiler -fPIC,-Ix"],
)
def test_flags_with_unknown_inputs_or_outputs_are_left_to_sccache(flags):
    assert objects.Command(WORDS, "").understood
    assert not objects.Command([*flags.split(), *WORDS], "").understood
