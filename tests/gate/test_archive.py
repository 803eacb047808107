import base64
import contextlib
import hashlib
import io
import os
import struct
import warnings
import zipfile
import zlib
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pipeline
from tests.support.binaries import gcc_library
from tests.support.kernels import cuda_library
from tests.support.wheels import found, only, pack, record_row

RECORD = "pkg-1.0.dist-info/RECORD"
MODULE = {"pkg/a.py": "x = 1\n" * 100}


def with_field(wheel, local, central, value):
    """Change a field of pkg/a.py in its own header, in the directory, or in both."""
    data = bytearray(wheel.read_bytes())
    starts = (data.index(b"pkg/a.py") - 30, data.rindex(b"pkg/a.py") - 46)
    for start, offset in zip(starts, (local, central), strict=True):
        if offset:
            struct.pack_into("<I", data, start + offset, value)
    wheel.write_bytes(data)
    return wheel


@pytest.mark.parametrize(
    ("local", "central", "value", "words"),
    [
        (14, 16, 1, "does not match its CRC"),
        (14, None, 1, "disagree on its CRC"),
        (22, 24, 10, "more than the 10 bytes"),
        (22, 24, 1000, "declares 1,000"),
        (18, 20, 5, "stops short"),
        (18, 20, 5000, "overlaps"),
        (30, None, 0x41414141, "disagree on its name"),
        (38, None, 0xFFFFFFFF, "not valid"),
        (6, 8, 0x00080001, "encrypted"),
        (6, 8, 0x000C0000, "neither deflated nor stored"),
    ],
)
def test_a_damaged_member(tmp_path, local, central, value, words):
    wheel = with_field(pack(tmp_path, MODULE), local, central, value)
    assert words in only(pipeline.verify(wheel), "archive").message


def test_a_wheel_that_was_written_to_a_pipe_has_its_crcs_after_the_data(tmp_path):
    wheel = pack(tmp_path, MODULE)
    written = io.BytesIO()
    pipe = SimpleNamespace(write=written.write, flush=written.flush)
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(pipe, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name))
    wheel.write_bytes(written.getvalue())
    assert pipeline.verify(wheel).findings == ()
    crc = struct.pack("<I", zlib.crc32(MODULE["pkg/a.py"].encode()))
    wheel.write_bytes(written.getvalue().replace(crc, bytes(4), 1))
    assert "data descriptor" in only(pipeline.verify(wheel), "archive").message


@pytest.mark.parametrize("name", ["../evil.py", "/etc/evil", "pkg/../../evil", "..\\evil", "C:/x"])
def test_an_escaping_member(gate, name):
    assert only(gate({name: ""}), "archive").path == name


def test_a_duplicate_member_and_a_second_dist_info(gate, tmp_path):
    wheel = pack(tmp_path, MODULE)
    with zipfile.ZipFile(wheel, "a") as archive, warnings.catch_warnings(action="ignore"):
        archive.writestr("pkg/a.py", MODULE["pkg/a.py"])
    assert "2 times" in only(pipeline.verify(wheel), "archive").message
    assert only(gate({"other-1.0.dist-info/METADATA": ""}), "archive")


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ({"pkg/a.py": "x = 2\n" * 100}, "does not match its hash"),
        ({"pkg/b.py": ""}, "is not in RECORD"),
        ({"pkg/a.py": None}, "not in the wheel"),
        ({RECORD: None}, "RECORD is missing"),
    ],
)
def test_record(gate, after, words):
    assert words in only(gate(MODULE, after=after), "record").message


def test_record_with_another_hash_or_a_wrong_size(gate, tmp_path):
    with zipfile.ZipFile(pack(tmp_path, {})) as archive:
        rows = archive.read(RECORD).decode()
    sha512 = base64.urlsafe_b64encode(hashlib.sha512(b"x").digest()).decode()
    sound = rows.replace("\n", "\r\n") + f'"a,é",sha512={sha512},1\r\n'
    assert gate({}, after={"a,é": "x", "pkg/": "", RECORD: sound}).findings == ()
    wrong = rows + record_row("a", b"x").replace(",1\n", ",2\n")
    assert "RECORD says 2" in only(gate({}, after={"a": "x", RECORD: wrong}), "record").message


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (None, lambda data: data[: len(data) // 2], "cut short"),
        (None, lambda data: b"<html>", "not a zip file"),
        (None, lambda data: data.replace(b".dist-info", b".dist-innn"), "no .dist-info"),
        ("pkg-1.0%2Bcu130-py3-none-any.whl", bytes, "put + for %2B"),
        ("pkg-1.0-py3-none-any (1).whl", bytes, "remove any ' (1)'"),
        ("pkg.zip", bytes, "NAME-VERSION"),
    ],
)
def test_a_file_that_is_not_a_wheel_is_refused(tmp_path, name, change, words):
    wheel = pack(tmp_path, MODULE)
    path = wheel.with_name(name or wheel.name)
    path.write_bytes(change(wheel.read_bytes()))
    with pytest.raises(pipeline.UsageError) as caught:
        pipeline.verify(path)
    assert words in f"{caught.value.message} {caught.value.fix}"


def test_a_bomb_is_refused_before_it_is_inflated(tmp_path):
    wheel = pack(tmp_path, MODULE)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("bomb", "")
        archive.getinfo("bomb").file_size = 1 << 40
    with pytest.raises(pipeline.UsageError, match="decompression bomb"):
        pipeline.verify(wheel)


@pytest.mark.parametrize(
    "size", [1 << 20, pytest.param((4 << 30) + (1 << 20), marks=pytest.mark.slow)]
)
def test_zip64(tmp_path, size):
    wheel, block = pack(tmp_path, {}), os.urandom(1 << 13).ljust(1 << 20, b"\0")
    head = cuda_library("80").read_bytes().ljust(1 << 20, b"\0")
    with (
        zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("libk.so", "w", force_zip64=True) as member,
    ):
        member.writelines([head, *[block] * (size >> 20)])
    report = pipeline.verify(wheel, archs="8.0")
    assert only(report, "record").message == "libk.so is not in RECORD"
    assert report.facts.binaries[0].size == size + len(head)


def test_a_stored_wheel_reads_as_a_deflated_one(tmp_path):
    files = {"libk.so": cuda_library("80")}
    stored = pipeline.verify(pack(tmp_path / "a", files, compression=zipfile.ZIP_STORED))
    assert stored.facts.binaries == pipeline.verify(pack(tmp_path, files)).facts.binaries


@pytest.mark.parametrize(
    ("offset", "value", "words"),
    [
        (0, b"\x51", "no fatbin at offset"),
        (8, b"\xff" * 6, "runs past the end"),
        (16, b"\x63", "entry of kind 99"),
        (20, b"\0", "runs past the end of its fatbin"),
        (24, b"\xff\xff\xff", "runs past the end of its fatbin"),
        (80, b"junk", "does not hold what its header says"),
    ],
)
def test_a_damaged_fatbin_never_passes(gate, offset, value, words):
    data = bytearray(cuda_library("80").read_bytes())
    at = data.index(b"\x50\xed\x55\xba\x01\x00\x10\x00") + offset
    data[at : at + len(value)] = value
    assert words in only(gate({"libk.so": data}), "damaged-binary").message


@pytest.mark.parametrize("kept", [0, 10, 100, 5000, -100])
def test_a_truncated_extension_never_passes(gate, kept):
    assert only(gate({"_C.abi3.so": gcc_library("libk.so").read_bytes()[:kept]}), "damaged-binary")


def test_a_library_that_lost_its_magic_never_passes_and_a_linker_script_does(gate):
    library = gcc_library("libk.so").read_bytes()
    assert only(gate({"libk.so.1": b"junk" + library[4:]}), "damaged-binary")
    assert gate({"libk.so.1": library, "libk.so": "INPUT(libk.so.1)"}).findings == ()


def test_metadata_past_its_limit_is_refused(gate):
    fields = "Name: pkg\nVersion: 1.0\n" + "Requires-Dist: x\n" * 60_000
    report = gate({"pkg-1.0.dist-info/METADATA": fields})
    assert "over 50,000 lines" in only(report, "archive").message


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_change_to_a_zip_crashes_or_passes_with_other_content(tmp_path, data):
    wheel = pack(tmp_path, MODULE)
    sound = {member.path: member.sha256 for member in pipeline.verify(wheel).facts.members}
    content = bytearray(wheel.read_bytes())
    for at, byte in data.draw(st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 255)))):
        content[at % len(content)] = byte
    wheel.write_bytes(content)
    with contextlib.suppress(pipeline.UsageError):
        report = pipeline.verify(wheel)
        assert found(report) or {m.path: m.sha256 for m in report.facts.members} == sound
