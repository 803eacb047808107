"""`force-archs` rewrites an nvcc command. cuobjdump says what the rewritten command compiles."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.build.inside.arch_flags import ArchFlags, Targets
from pipeline.cli.output import Stderr
from pipeline.cuda.toolkits import CudaVersion
from pipeline.supply.toolkit import supply_toolkit
from tests.support.tools import conda_tool

WANTED = Targets(["80", "90", "103"], ["103"])
PLAIN = "sm_80 sm_90 sm_103 compute_103"


def forced(flags, wanted=WANTED):
    return ArchFlags(flags.split()).forced_to(wanted)


def codes(arguments):
    return " ".join(re.findall(r",code=(\w+)", " ".join(arguments)))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", PLAIN),
        ("-arch=native", PLAIN),
        ("-arch all-major", PLAIN),
        ("--gpu-architecture=compute_75 --gpu-code=sm_75,sm_86", PLAIN),
        ("-gencode arch=compute_50,code=sm_50 -gencode=arch=compute_75,code=compute_75", PLAIN),
        ("--generate-code=arch=compute_75,code=[compute_75,sm_75]", PLAIN),
        # A file for one GPU alone stays so.
        ("-gencode arch=compute_90a,code=sm_90a", "sm_90a"),
        # A general file keeps the specialisations that are for the recipe's GPUs.
        (
            "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_90a,code=sm_90a",
            "sm_80 sm_90a sm_103 compute_103",
        ),
        (
            "-arch=sm_75 -gencode arch=compute_100f,code=sm_100f"
            " -gencode arch=compute_120a,code=sm_120a",
            "sm_80 sm_90 sm_103f compute_103",
        ),
        ("-dlto -arch=sm_75 -dc", "lto_80 lto_90 lto_103 compute_103"),
        (
            "-gencode arch=compute_75,code=[sm_75,lto_75]",
            "sm_80 lto_80 sm_90 lto_90 sm_103 lto_103 compute_103",
        ),
        ("-gencode arch=compute_100f,code=sm_100", "sm_100"),
        ("-arch=sm_75 -gencode arch=compute_100f,code=sm_100", "sm_80 sm_90 sm_103f compute_103"),
        ("-ptx -gencode arch=compute_75,code=compute_75", "compute_75"),
    ],
)
def test_the_archs_of_a_forced_command(flags, expected):
    assert codes(forced(f"{flags} -c k.cu")) == expected


def test_arch_flags_in_an_options_file(tmp_path):
    (tmp_path / "flags.rsp").write_text('-DNAME="a b" -gencode arch=compute_75,code=sm_75')
    arguments = forced(f"--options-file other.rsp,{tmp_path / 'flags.rsp'} -c k.cu")
    assert codes(arguments) == PLAIN
    assert arguments[-3:] == ["-DNAME=a b", "-c", "k.cu"]


NAMES = st.lists(st.sampled_from(["75", "80", "90", "90a", "100f", "103", "120"]), unique=True)


@given(NAMES, NAMES.filter(bool))
def test_forcing_twice_changes_nothing_and_other_arguments_stay(own, wanted):
    others = ["-O3", "-Xcompiler", "-march=x86-64", "-DARCH=sm_90", "-c", "k.cu"]
    flags = [f"-gencode=arch=compute_{name},code=sm_{name}" for name in own]
    targets = Targets(wanted, [])
    once = ArchFlags([*flags, *others]).forced_to(targets)
    assert ArchFlags(once).other_arguments == others
    if all(name.isdecimal() for name in own):
        assert set(ArchFlags(once).targets.cubin) == set(wanted)
        assert ArchFlags(once).forced_to(targets) == once


@pytest.mark.parametrize(
    "flags",
    [
        "-arch=sm_80",
        "-arch=compute_75 -code=sm_75,sm_86 -code=compute_75 -gencode arch=compute_90a,code=sm_90a",
    ],
)
def test_nvcc_compiles_the_archs_that_we_read(tmp_path, flags):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    arguments = [*flags.split(), "-c", "k.cu", "-o", "k.o"]
    subprocess.run(
        [supply_toolkit(CudaVersion(13, 0), Stderr()).nvcc, *arguments], cwd=tmp_path, check=True
    )
    cuobjdump = conda_tool("cuda-cuobjdump=13.0") / "cuobjdump"

    def listed(option):
        text = subprocess.check_output([cuobjdump, option, tmp_path / "k.o"], text=True)
        return set(re.findall(r"\.sm_(\w+)\.", text))

    targets = ArchFlags(arguments).targets
    assert (set(targets.cubin), set(targets.ptx)) == (listed("-lelf"), listed("-lptx"))


def test_a_forced_command_that_compiles_and_links_with_lto_still_works(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    arguments = forced("-arch=sm_75 -dlto -rdc=true -fatbin k.cu", Targets(["80", "90"], []))
    nvcc = supply_toolkit(CudaVersion(13, 0), Stderr()).nvcc
    subprocess.run([nvcc, *arguments], cwd=tmp_path, check=True)
    assert codes(arguments) == "sm_80 sm_90"
