import pytest

from pipeline.wheel.filters import WheelFilter


@pytest.mark.parametrize(
    ("platform", "fits", "does_not_fit"),
    [
        ("Linux", "musllinux_1_2_aarch64", "win_amd64"),
        ("linux-x86_64", "manylinux2014_x86_64", "manylinux2014_aarch64"),
        ("arm64", "manylinux_2_28_aarch64", "macosx_11_0_x86_64"),
        ("aarch64", "macosx_11_0_universal2", "win32"),
        ("windows", "any", "linux_x86_64"),
        ("win_amd64", "win_amd64", "win_arm64"),
        ("manylinux_2_28_x86_64", "manylinux2014_x86_64", "manylinux_2_34_x86_64"),
        ("manylinux2014_x86_64", "linux_x86_64", "musllinux_1_1_x86_64"),
        ("macosx_14_0_arm64", "macosx_11_0_arm64", "macosx_15_0_arm64"),
        ("macos,windows", "win32", "linux_aarch64"),
    ],
)
def test_platform(platform, fits, does_not_fit):
    wheel_filter = WheelFilter.parse([platform], [])
    assert wheel_filter.accepts(f"x-1-py3-none-{fits}.whl")
    assert not wheel_filter.accepts(f"x-1-py3-none-{does_not_fit}.whl")


@pytest.mark.parametrize(
    ("python", "fits", "does_not_fit"),
    [
        ("3.12", "cp312-cp312", "cp311-cp311"),
        ("cp312", "cp38-abi3", "cp313-abi3"),
        ("3.12.4", "py39-none", "py2-none"),
        ("3.13", "cp313-none", "cp313-cp313t"),
        ("3.13t", "cp313-cp313t", "cp38-abi3"),
        ("3.7", "cp37-cp37m", "pp37-pypy37_pp73"),
    ],
)
def test_python(python, fits, does_not_fit):
    wheel_filter = WheelFilter.parse([], [python])
    assert wheel_filter.accepts(f"x-1-{fits}-linux_x86_64.whl")
    assert not wheel_filter.accepts(f"x-1-{does_not_fit}-linux_x86_64.whl")
