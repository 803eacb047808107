"""Check the zip writer by reading its output with zipfile."""

import io
import random
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import zstandard.backend_c
from hypothesis import given
from hypothesis import strategies as st
from zlib_ng import zlib_ng

from pipeline.wheel.zip_writer import BLOCK_SIZE, ZipMember, write_zip


def zip_files(files, threads=2, block=BLOCK_SIZE, epoch=0):
    members = []
    for name, data in files.items():
        blocks = [data[start : start + block] for start in range(0, len(data), block)]
        members.append(ZipMember(name, len(data), blocks))
    stream = io.BytesIO()
    write_zip(stream, members, epoch, threads)
    return stream


@given(
    st.dictionaries(st.text("aé漢 ,._", min_size=1), st.binary().map(lambda data: data * 9)),
    st.integers(1, 40),
    st.integers(-1, 2**33),
)
def test_zipfile_reads_back_what_was_written(files, block, epoch):
    with zipfile.ZipFile(zip_files(files, block=block, epoch=epoch)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == files


def test_a_library_is_about_as_small_as_with_zlib_on_any_number_of_threads():
    data = Path(zstandard.backend_c.__file__).read_bytes()[: 4 * BLOCK_SIZE]
    one = zip_files({"lib.so": data}, threads=1).getvalue()
    many = zip_files({"lib.so": data}, threads=5).getvalue()
    assert one == many
    # The cuts between blocks cost almost nothing. zlib-ng's output is 3% larger on x86 code.
    assert len(one) < 1.002 * len(zlib_ng.compress(data, 7))
    assert len(one) < 1.03 * len(zlib.compress(data))


def test_a_member_past_4_gib_in_bounded_memory(tmp_path):
    count = 4097
    members = [
        ZipMember("big", count * BLOCK_SIZE, (bytes(BLOCK_SIZE) for _ in range(count))),
        ZipMember("z", 1, [b"z"]),
    ]
    tracemalloc.start()
    with (tmp_path / "big.zip").open("wb") as stream:
        write_zip(stream, members, 0, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * BLOCK_SIZE
    with zipfile.ZipFile(tmp_path / "big.zip") as archive:
        assert archive.getinfo("big").file_size == count * BLOCK_SIZE
        assert archive.open("big").read(9) == bytes(9)
        assert archive.read("z") == b"z"


def test_members_that_start_past_4_gib(tmp_path):
    data = random.Random(0).randbytes(100)
    with (tmp_path / "far.zip").open("wb") as stream:
        stream.seek(5 << 30)  # a hole, which takes no room on disk
        write_zip(stream, [ZipMember("far", len(data), [data])], 0, 1)
    with zipfile.ZipFile(tmp_path / "far.zip") as archive:
        assert archive.getinfo("far").header_offset == 5 << 30
        assert archive.read("far") == data


def test_over_65535_members_use_zip64(tmp_path):
    path = tmp_path / "many.zip"
    path.write_bytes(zip_files({str(number): b"" for number in range(66_000)}).getvalue())
    listed = subprocess.check_output([sys.executable, "-m", "zipfile", "-l", path])
    assert len(listed.splitlines()) == 1 + 66_000
    assert path.read_bytes()[-98:-94] == b"PK\6\6"
