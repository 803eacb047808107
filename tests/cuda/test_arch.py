import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.cuda.arch import Arch, Archs, Capability
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion


@pytest.mark.parametrize(
    ("spelling", "usual"),
    [
        ("8.0;9.0+PTX", "8.0;9.0+PTX"),
        ("9.0 + ptx, 8.0;", "8.0;9.0+PTX"),
        ("80 90", "8.0;9.0"),
        ("sm_90a", "9.0a"),
        ("SM90", "9.0"),
        ("90-real;90-virtual;80-real", "8.0;9.0+PTX"),
        ("100f 12.0a+PTX", "10.0f;12.0a+PTX"),
        ("compute_80", "compute_80"),
        (["8.0", "120", "8.0"], "8.0;12.0"),
        ("-gencode arch=compute_80,code=sm_86", "8.6"),
        ('-gencode=arch=compute_90,code="sm_90,compute_90"', "9.0+PTX"),
    ],
)
def test_spellings(spelling, usual):
    assert str(Archs.parse(spelling)) == usual


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("native", "depends on the build machine"),
        ("Hopper", "9.0"),
        ("9", "is no arch"),
        ("12", "write the .0 too"),
        ("9.0b", "is no arch"),
        (" ; ", "empty"),
    ],
)
def test_a_bad_list_is_refused(spelling, message):
    with pytest.raises(ValueError, match=message):
        Archs.parse(spelling)


def test_the_format_for_each_build_system():
    archs = Archs.parse("8.0;9.0a;compute_100;12.0+PTX")
    assert archs.torch == "8.0;9.0a;10.0+PTX;12.0+PTX"
    assert archs.cmake == "80-real;90a-real;100-virtual;120"
    assert archs.numbers == "80;90a;100;120"


_arch = st.builds(
    Arch,
    st.builds(Capability, st.integers(2, 15), st.integers(0, 9)),
    st.sampled_from(["", "a", "f"]),
)


@given(st.sets(_arch, min_size=1), st.sets(_arch))
def test_text_and_nvcc_flags_read_back(cubin, ptx):
    archs = Archs(tuple(sorted(cubin)), tuple(sorted(ptx)))
    assert Archs.parse(str(archs)) == Archs.parse(archs.gencode) == archs


@pytest.mark.parametrize(
    ("arch", "gpu", "cubin", "ptx"),
    [
        ("80", 86, True, True),
        ("86", 80, False, False),
        ("80", 90, False, True),
        ("120", 100, False, False),
        ("120", 121, True, True),
        ("90a", 100, False, False),
        ("100a", 103, False, False),
        ("100f", 107, True, True),
        ("100f", 120, False, False),
        ("121f", 120, False, False),
        ("86", 87, False, True),
        ("87", 89, False, True),
    ],
)
def test_what_runs_where(arch, gpu, cubin, ptx):
    (target,) = Archs.parse(arch).cubin
    card = Capability.from_number(gpu)
    assert (target.cubin_runs_on(card), target.ptx_runs_on(card)) == (cubin, ptx)


@pytest.mark.parametrize(
    ("cuda", "arch", "compiles"),
    [
        ("12.6", "100", False),
        ("12.8", "120a", True),
        ("12.8", "100f", False),
        ("12.9", "121f", True),
        ("13.0", "70", False),
        ("13.0", "101", False),
        ("13.0", "80a", False),
    ],
)
def test_what_a_toolkit_compiles(cuda, arch, compiles):
    assert TOOLKITS[CudaVersion.parse(cuda)].compiles(Archs.parse(arch).cubin[0]) == compiles
