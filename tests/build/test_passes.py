"""Pythons share a CUDA file's passes, and each still gets the code of a plain compile."""

import subprocess

import pytest

from pipeline.build.inside.python_part import without_python
from pipeline.cuda.toolkits import CudaVersion
from pipeline.supply.toolkit import supply_toolkit
from tests.support.builds import write
from tests.support.native import QUIET
from tests.support.python_headers import (
    HEADERS,
    HIDDEN_USE,
    OTHER_KERNELS,
    PYTHONS,
    SAME_KERNELS,
    include_flags,
    source,
)


def remainders(folder, text):
    write(folder, HEADERS | {"k.cpp": text})
    found = []
    for python in PYTHONS:
        command = f"g++ -E -D__CUDA_ARCH__=900 {include_flags(python)} k.cpp"
        output = subprocess.check_output(command, shell=True, cwd=folder, text=True)
        found.append(without_python(output))
    return found


@pytest.mark.parametrize("name", SAME_KERNELS)
def test_pythons_have_one_key_for_the_same_kernels(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    first, second = remainders(tmp_path, SAME_KERNELS[name])
    assert first
    assert first == second
    assert first.has_bindings == ("PYBIND11_MODULE" in SAME_KERNELS[name])


@pytest.mark.parametrize("name", OTHER_KERNELS)
def test_pythons_have_no_common_key_for_other_kernels(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    first, second = remainders(tmp_path, OTHER_KERNELS[name])
    assert first is None or first != second


@pytest.mark.parametrize(
    "addition",
    [
        "#pragma pack(1)",
        "__attribute__((device)) int table[2];",
        "int operator+(torch::Tensor, torch::Tensor);",
        "template <> struct Traits<int> { PyObject value; };",
        "using namespace pybind11;",
    ],
)
def test_a_header_that_acts_without_being_named_is_never_left_out(tmp_path, addition):
    header = f"#include <torch/extension.h>\nint Py_More(PyObject);\n{addition}\n"
    write(tmp_path, {"torch/include/torch/csrc/more.h": header})
    assert remainders(tmp_path, source(second="#include <torch/csrc/more.h>")) == [None, None]


def section(folder, content, name):
    (folder / "whole.o").write_bytes(content)
    subprocess.run(["objcopy", "-O", "binary", "-j", name, "whole.o", "part"], cwd=folder)
    return (folder / "part").read_bytes()


def compile_for(compilers, python, flags="", cache=True):
    return compilers.run(f"nvcc -arch=sm_90 {flags} {include_flags(python)} -c k.cu", cache)[0]


def count_entries(compilers):
    store = compilers.specs[True].scratch + "/store"
    return len(subprocess.check_output(["find", store, "-type", "f"]).split())


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "cuda", "flags", "passes_run"),
    [
        ("no-bindings", "13.0", "-g -lineinfo", 0),
        ("kernel-of-a-binding", "13.0", "-lineinfo", 2),
        slow("no-bindings", "13.0", "-rdc=true", 0),
        slow("lambda", "13.0", "-O3 --threads=2 -gencode=arch=compute_80,code=sm_80", 2),
        slow("device-lambda", "13.0", "--extended-lambda", 0),
        slow("no-bindings", "13.4", "-O2", 0),
        slow("bindings", "13.4", "-O2", 2),
        slow("no-bindings", "12.8", "-O2", 0),
        slow("bindings", "12.8", "-O2", 2),
    ],
)
def test_the_second_python_runs_only_passes_that_differ(compilers, name, cuda, flags, passes_run):
    compilers.base["CUDA_HOME"] = str(supply_toolkit(CudaVersion.parse(cuda), QUIET).home)
    write(compilers.source, HEADERS | {"k.cu": SAME_KERNELS[name]})
    compile_for(compilers, "3.11", flags)
    entries = count_entries(compilers)
    shared = compile_for(compilers, "3.12", flags)
    # The object is one new entry. A pass that runs adds its outputs and its list of inputs.
    assert count_entries(compilers) - entries == 1 + 2 * passes_run
    assert compilers.last_record()["without_python"] == (passes_run == 0)

    assert compile_for(compilers, "3.12", flags) == shared
    assert compilers.last_record()["cache"] == "hit"
    assert compilers.last_record()["without_python"] == (passes_run == 0)
    assert compile_for(compilers, "3.12", flags, cache=False) == shared

    compilers.specs[False].share_across_pythons = False
    plain = compile_for(compilers, "3.12", flags, cache=False)
    assert not compilers.last_record(cache=False)["without_python"]
    device = "__nv_relfatbin" if "rdc" in flags else ".nv_fatbin"
    for part in (device, ".text"):
        assert section(compilers.source, shared, part) == section(compilers.source, plain, part)
    assert plain == shared or passes_run == 0


@pytest.mark.parametrize("name", [*HIDDEN_USE, *map(slow, OTHER_KERNELS)])
def test_kernels_that_depend_on_the_python_are_those_of_a_plain_compile(compilers, name):
    write(compilers.source, HEADERS | {"k.cu": (HIDDEN_USE | OTHER_KERNELS)[name]})
    compilers.specs[False].share_across_pythons = False
    flags = "--expt-relaxed-constexpr"
    first, second = (compile_for(compilers, python, flags) for python in PYTHONS)
    plain = compile_for(compilers, "3.12", flags, cache=False)
    first, second, plain = (
        section(compilers.source, content, ".nv_fatbin") for content in (first, second, plain)
    )
    assert first != second == plain


def test_an_error_in_a_shortened_file_is_shown_once(compilers, capfd):
    write(compilers.source, HEADERS | {"k.cu": source(value="missing")})
    with pytest.raises(subprocess.CalledProcessError):
        compile_for(compilers, "3.11")
    assert capfd.readouterr().err.count('identifier "missing" is undefined') == 1
