"""Compare our binary readers with other readers, and give them damaged files."""

import contextlib
import io
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st
from macholib.MachO import MachO

from pipeline.wheel import device, elf, fatbin, macho, pe
from pipeline.wheel.blob import Blob, Damaged
from pipeline.wheel.demangle import demangle, plain_name
from pipeline.wheel.kernels import read_kernels
from pipeline.wheel.read import read_wheel
from tests.support.binaries import PLAIN, gcc_library, universal, zig_library
from tests.support.kernels import cuda_library
from tests.support.launches import H100
from tests.support.real_wheels import real_wheel


def blob(data):
    return Blob(io.BytesIO(data), 0, len(data))


def device_sections(library):
    return elf.read_elf("libk.so", blob(library.read_bytes()))[1]


def build_dll():
    code = f"{PLAIN} int _DllMainCRTStartup(void) {{ return 1; }}"
    code += ' __attribute__((section(".nv_fatb"), used)) const char padding[8] = {0};'
    return zig_library("k.dll", "x86_64-windows-gnu", code)


def sample_elf_files():
    with zipfile.ZipFile(real_wheel("numpy")) as archive:
        for name in archive.namelist():
            if "quadmath" in name or "_mt19937.cp" in name:
                yield archive.read(name)
    code = "int other(void); int go(void) { return other(); }"
    for target in ("x86-linux-gnu", "powerpc64-linux-gnu"):
        yield zig_library("libk.so", target, code, "-fallow-shlib-undefined").read_bytes()


def test_elf_facts_match_pyelftools():
    for data in sample_elf_files():
        ours, _ = elf.read_elf("libk.so", blob(data))
        theirs = ELFFile(io.BytesIO(data))
        tags = list(theirs.get_section_by_name(".dynamic").iter_tags())
        assert list(ours.needed) == [tag.needed for tag in tags if hasattr(tag, "needed")]
        assert list(ours.search) == [tag.rpath for tag in tags if hasattr(tag, "rpath")]
        symbols = list(theirs.get_section_by_name(".dynsym").iter_symbols())[1:]
        undefined = [symbol for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"]
        assert ours.imports == {s.name for s in undefined if s["st_info"]["bind"] != "STB_WEAK"}
        assert ours.imports
        assert set(ours.exports.split("\n")) == {s.name for s in symbols if s not in undefined}
        assert ours.versions == needed_versions(theirs)


def needed_versions(elf_file):
    table = elf_file.get_section_by_name(".gnu.version_r")
    needed = set()
    if table:
        for library, versions in table.iter_versions():
            needed.update((library.name, version.name) for version in versions)
    return needed


def test_macho_facts_match_macholib(tmp_path):
    wheel = real_wheel("scikit-learn")
    with zipfile.ZipFile(wheel) as archive:
        for binary in read_wheel(wheel).binaries[:10]:
            (header,) = MachO(archive.extract(binary.path, tmp_path)).headers
            assert list(binary.needed) == [name for _, _, name in header.walkRelocatables()]
            assert (binary.machine, binary.signature) == ("arm64", "valid")


def test_a_dll_has_a_machine_and_fatbins():
    binary, sections = pe.read_pe("k.dll", blob(build_dll().read_bytes()))
    assert (binary.machine, binary.executable, len(sections.linked)) == ("x86_64", False, 1)
    assert pe.read_pe("notes.txt", blob(b"MZ is a postcode")) is None


def test_a_java_class_is_not_a_universal_binary():
    assert not macho.is_macho(b"\xca\xfe\xba\xbe\0\0\0\x34")


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_cubins_and_ptx_name_the_same_kernels(mode):
    (section,) = device_sections(H100[f"compress-{mode}"].build()).linked
    entries = list(fatbin.read_fatbins(section))[-1]
    assert len(entries) == 7
    for entry in entries:
        assert read_kernels(section, entry) == (["_ZN3ops13attention_fwdILi128EEEvPi"], 13)


@pytest.mark.parametrize(
    ("symbol", "plain", "full"),
    [
        ("_Z3fwdILi128EEvPf", "fwd", "fwd<128>"),
        ("_ZN5flash12_GLOBAL__N_13fwdEPf", "flash::fwd", "flash::fwd"),
        ("_ZN3cub19CUB_3001_SM_800_9004scanEPf", "cub::scan", "cub::scan"),
        ("__nv_static_26__ab_4_a_cu_cd__Z3fwdPf", "fwd", "fwd"),
        ("saxpy", "saxpy", "saxpy"),
    ],
)
def test_demangle(symbol, plain, full):
    assert (plain_name(symbol), demangle(symbol)) == (plain, full)


def test_a_name_that_would_demangle_to_gigabytes_is_cut_short():
    doubling = "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert demangle(f"_Z1f1pIiiE{doubling}") == "f"


def read_fatbins(_path, section):
    device.read_device_code(device.DeviceSections([section]), every_entry=True)


def fatbin_section(library):
    return device_sections(library).linked[0].peek(0, 1 << 20)


SAMPLES = {
    "elf": (lambda: gcc_library("libk.so", PLAIN, "-lc").read_bytes(), elf.read_elf),
    "macho": (lambda: universal(zig_library("k.dylib", "aarch64-macos.11.0")), macho.read_macho),
    "pe": (lambda: build_dll().read_bytes(), pe.read_pe),
    "fatbin": (lambda: fatbin_section(cuda_library("compute_80")), read_fatbins),
    "lz4": (lambda: fatbin_section(H100["compress-speed"].build()), read_fatbins),
    "zstd": (lambda: fatbin_section(H100["compress-size"].build()), read_fatbins),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_any_damage_is_read_or_reported(kind):
    make_sample, read = SAMPLES[kind]
    original = make_sample()
    # Damage the header and the bytes that are not zero, because the rest is mostly padding.
    places = st.sampled_from([at for at, byte in enumerate(original) if byte or at < 256])

    @settings(max_examples=150)
    @given(st.lists(st.tuples(places, st.binary(min_size=1, max_size=8)), min_size=1, max_size=8))
    def check(changes):
        data = bytearray(original)
        for at, value in changes:
            data[at : at + len(value)] = value
        with contextlib.suppress(Damaged):
            read("k", blob(bytes(data)))

    check()
