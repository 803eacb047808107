import pytest

from tests.support.binaries import PLAIN, universal, zig_library
from tests.support.wheels import only

ARM, INTEL = "aarch64-macos.11.0", "x86_64-macos.11.0"
TAG, BOTH = "py3-none-macosx_11_0_arm64", "py3-none-macosx_11_0_universal2"


def omp(install_name="@rpath/libomp.dylib", target=ARM):
    return zig_library("libomp.dylib", target, PLAIN, "-install_name", install_name)


def loading(install_name, *flags, target=ARM):
    code = "int answer(void); int go(void) { return answer(); }"
    return zig_library("libk.dylib", target, code, omp(install_name, target), *flags)


@pytest.mark.parametrize(
    ("install_name", "flags"),
    [
        ("@loader_path/.dylibs/libomp.dylib", ("-rpath", "/opt/homebrew/lib")),
        ("@rpath/libomp.dylib", ("-rpath", "@loader_path/.dylibs")),
    ],
)
def test_a_bundled_library_is_found(gate, install_name, flags):
    files = {"pkg/libk.dylib": loading(install_name, *flags), "pkg/.dylibs/libomp.dylib": omp()}
    assert gate(files, tag=TAG).findings == ()


@pytest.mark.parametrize(
    ("install_name", "words"),
    [
        ("/opt/homebrew/opt/libomp/lib/libomp.dylib", "only Homebrew"),
        ("/Users/runner/build/libomp.dylib", "build machine"),
        ("@rpath/libomp.dylib", "not in the wheel"),
    ],
)
def test_a_library_from_outside_fails(gate, install_name, words):
    report = gate({"pkg/libk.dylib": loading(install_name)}, tag=TAG)
    assert words in only(report, "macos-path").message


def test_an_rpath_that_leads_nowhere(gate):
    def with_rpath(folder):
        library = loading("@rpath/libomp.dylib", "-rpath", f"@loader_path/{folder}")
        return gate({"pkg/libk.dylib": library, "pkg/extension/libomp.dylib": omp()}, tag=TAG)

    assert "@loader_path/extensions leads" in only(with_rpath("extensions"), "macos-path").message
    assert with_rpath("extension").findings == ()


def test_the_ios_version_of_a_catalyst_library_is_not_a_macos_version(gate):
    data = zig_library("libk.dylib", "x86_64-macos.14.0").read_bytes()
    for_macos, for_catalyst = (b"\x32\0\0\0\x20\0\0\0" + system for system in (b"\1", b"\6"))
    tag = "py3-none-macosx_11_0_x86_64"
    assert only(gate({"libk.dylib": data}, tag=tag), "macos-target")
    assert gate({"libk.dylib": data.replace(for_macos, for_catalyst)}, tag=tag).findings == ()


def test_two_openmp_runtimes(gate):
    assert only(gate({"a/libomp.dylib": omp(), "b/libomp.dylib": omp()}, tag=TAG), "macos-path")
    report = gate({"a/libomp.dylib": omp()}, tag=TAG, requires=["torch"])
    assert only(report, "macos-path", "warning")


def test_every_slice_is_checked_and_none_may_be_missing(gate):
    sound, broken = omp(), loading("/usr/local/opt/libomp/lib/libomp.dylib", target=INTEL)
    report = gate({"libk.dylib": universal(sound, broken)}, tag=BOTH)
    assert "x86_64 slice" in only(report, "macos-path").message
    assert gate({"libk.dylib": universal(sound, broken)}, tag=TAG).findings == ()
    assert "no x86_64 slice" in only(gate({"libk.dylib": sound}, tag=BOTH), "tag").message


def test_macos_target(gate):
    files = {"libk.dylib": zig_library("libk.dylib", "aarch64-macos.14.0")}
    assert "needs macOS 14.0" in only(gate(files, tag=TAG), "macos-target").message
    assert gate(files, tag="py3-none-macosx_14_0_arm64").findings == ()
    both = {"libk.dylib": universal(omp(), omp(target="x86_64-macos.10.13"))}
    assert gate(both, tag="py3-none-macosx_10_13_universal2").findings == ()


def test_an_arm64_signature_must_be_there_and_fresh(gate):
    signed = omp().read_bytes()
    edited = signed.replace(b"@rpath/libomp", b"@rpath/libxyz")
    assert "changed" in only(gate({"k.dylib": edited}, tag=TAG), "macos-signature").message
    unsigned = signed.replace(b"\x1d\0\0\0\x10\0\0\0", b"\x26\0\0\0\x10\0\0\0", 1)
    assert "not signed" in only(gate({"k.dylib": unsigned}, tag=TAG), "macos-signature").message
