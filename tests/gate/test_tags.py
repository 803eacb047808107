import pytest

from tests.support.binaries import gcc_library, zig_library
from tests.support.wheels import found, only

WHEEL, METADATA = "pkg-1.0.dist-info/WHEEL", "pkg-1.0.dist-info/METADATA"


def test_the_name_must_agree_with_wheel_and_metadata(gate):
    assert only(gate({WHEEL: "Tag: cp310-cp310-linux_x86_64\n"}), "tag").path == WHEEL
    assert only(gate({METADATA: "Name: pkg\nVersion: 2.0\n"}), "tag").path == METADATA
    assert only(gate({METADATA: "Name: other\nVersion: 1.0\n"}), "tag").path == METADATA


def test_other_spellings_of_the_same_thing_agree(gate):
    files = {
        WHEEL: "Wheel-Version: 1.0\r\nTag: py2.py3-none-manylinux_2_17_x86_64\r\n\r\n",
        METADATA: "Name: PKG\r\nVersion: 1.0.0\r\n\r\nName: café\r\n",
    }
    assert gate(files, tag="py2.py3-none-manylinux2014_x86_64").findings == ()


@pytest.mark.parametrize("platform", ["any", "linux_aarch64", "macosx_11_0_x86_64", "win_amd64"])
def test_a_binary_for_another_machine(gate, platform):
    report = gate({"pkg/libk.so": gcc_library("libk.so")}, tag=f"py3-none-{platform}")
    assert "Linux on x86_64" in only(report, "tag").message


def test_a_spare_binary_is_a_warning_only_where_its_path_says_so(gate):
    own, arm = {"pkg/libk.so": gcc_library("libk.so")}, zig_library("libk.so", "aarch64-linux-gnu")
    assert only(gate(own | {"pkg/aarch64/libk.so": arm}), "tag", "warning")
    assert only(gate(own | {"pkg/libswarm.so": arm}), "tag")
    assert only(gate(own | {"pkg/data/libother.so": arm}), "tag")


@pytest.mark.parametrize(
    ("suffix", "tag", "ok"),
    [
        ("cpython-312-x86_64-linux-gnu", "cp312-cp312", True),
        ("cpython-313t-x86_64-linux-gnu", "cp313-cp313t", True),
        ("cpython-37m-x86_64-linux-gnu", "cp37-cp37m", True),
        ("abi3", "cp39-abi3", True),
        ("cpython-312-x86_64-linux-gnu", "cp312-abi3", False),
        ("cpython-312-x86_64-linux-gnu", "py3-none", False),
        ("cpython-311-x86_64-linux-gnu", "cp312-cp312", False),
    ],
)
def test_an_extension_must_suit_every_python_of_its_tag(gate, suffix, tag, ok):
    path, tag = f"pkg/_C.{suffix}.so", f"{tag}-linux_x86_64"
    report = gate({path: gcc_library("libk.so", "void PyInit__C(void) {}")}, tag=tag)
    assert found(report) == (set() if ok else {"tag"})
    assert gate({path: gcc_library("libk.so")}, tag=tag).findings == ()  # it is opened by its path


@pytest.mark.parametrize(
    ("inner", "severity"),
    [
        ("cp312-cp312-linux_x86_64", "warning"),
        ("cp312-cp312-manylinux2014_x86_64", "warning"),
        ("py3-none-any", "warning"),
        ("cp312-cp312-manylinux_2_34_x86_64", "error"),
        ("cp312-cp312-linux_aarch64", "error"),
        ("cp311-cp311-linux_x86_64", "error"),
    ],
)
def test_a_tag_in_wheel_is_harmless_if_it_fits_all_that_the_name_does(gate, inner, severity):
    report = gate({WHEEL: f"Tag: {inner}\n"}, tag="cp312-cp312-manylinux_2_28_x86_64")
    assert only(report, "tag", severity).path == WHEEL


def test_an_earlier_pythons_module_beside_the_right_one(gate):
    module = gcc_library("libk.so", "void PyInit__C(void) {}")
    files = {f"pkg/_C.cpython-{each}-x86_64-linux-gnu.so": module for each in (311, 312)}
    tag = "cp312-cp312-linux_x86_64"
    assert "Python 3.11" in only(gate(files, tag=tag), "tag", "warning").message
    assert only(gate(files, tag=tag, keys={}, flavor="linux-cpu"), "tag")


def test_a_wheel_must_match_its_job(gate):
    keys = {"python": "3.11"}
    assert only(gate({}, keys=keys, flavor="linux-cpu", tag="cp312-cp312-linux_x86_64"), "tag")
    assert only(gate({}, keys=keys, flavor="macos"), "tag")
