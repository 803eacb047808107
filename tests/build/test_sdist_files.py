"""List the files that a compile reads, and look for them in an sdist."""

import hashlib
import io
import subprocess
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.build.inside.files_read import note_files_read, read_notes
from pipeline.build.sdist_archive import find_missing_files, normalize_sdist
from pipeline.cuda.toolkits import CudaVersion
from pipeline.progress import Silent
from pipeline.supply.toolkit import supply_toolkit
from tests.support.builds import write

PKG_INFO = {"PKG-INFO": "Name: My.Lib\nVersion: 1.0-RC1\n"}


def make_sdist(path, files, links=(), top="My.Lib-1.0", owner="someone", time=5):
    with tarfile.open(path, "w:gz") as archive:
        for name, text in [*files.items(), *dict(links).items()]:
            member = tarfile.TarInfo(f"{top}/{name}")
            member.uname, member.mtime = owner, time
            if name in files:
                member.size = len(text)
            else:
                member.type, member.linkname = tarfile.SYMTYPE, text
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def files_read(folder, compiler, *arguments):
    subprocess.run([compiler, *arguments], check=True)
    note_files_read(str(compiler), list(arguments), str(folder), folder)
    paths, unknown = read_notes(folder)
    assert not unknown
    return {path for path in paths if not path.startswith("..")}


@pytest.mark.parametrize(
    "flags",
    [
        "-c -o a.o",
        "-c -oa.o -MD -MF a.d -MP",
        "-c -o a.o -MMD -MF a.d",
        "@response",
        "-shared b.c -o a.o -lm",
    ],
)
def test_every_header_is_listed_and_the_output_is_kept(tmp_path, monkeypatch, flags):
    files = {"a.c": '#include <v.h>\n#include "b c$#.h"\n', "b c$#.h": "", "third/v.h": ""}
    monkeypatch.chdir(write(tmp_path, files | {"b.c": "", "response": "-c -o a.o"}))
    listed = files_read(tmp_path, "cc", "a.c", "-isystem", "third", *flags.split())
    assert listed - {"b.c"} == files.keys()
    assert Path("a.o").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("flags", ["-c", "-c -MD -MF k.d", "-fatbin"])
def test_a_header_that_only_one_arch_reads_is_listed(tmp_path, monkeypatch, flags):
    kernel = '#if __CUDA_ARCH__ == 900\n#include "hopper.cuh"\n#endif\n'
    monkeypatch.chdir(write(tmp_path, {"k.cu": kernel, "hopper.cuh": ""}))
    nvcc = supply_toolkit(CudaVersion(13, 0), Silent()).home / "bin/nvcc"
    archs = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (80, 90)]
    listed = files_read(tmp_path, nvcc, "k.cu", *archs, *flags.split(), "-o", "k.o")
    assert listed == {"k.cu", "hopper.cuh"}


def test_the_same_files_give_the_same_sdist(tmp_path):
    copies = []
    for number in range(2):
        sdist = make_sdist(tmp_path / "in.tar.gz", PKG_INFO, owner=f"user{number}", time=number)
        copies.append(normalize_sdist(sdist, tmp_path, 10**9).read_bytes())
    assert copies[0] == copies[1]
    listing = subprocess.check_output(["tar", "tf", tmp_path / "my_lib-1.0rc1.tar.gz"], text=True)
    assert listing == "my_lib-1.0rc1/PKG-INFO\n"


@pytest.mark.parametrize(
    ("files", "message"), [({"a": ""}, "no PKG-INFO"), (PKG_INFO | {"../a": ""}, "outside")]
)
def test_a_broken_sdist_is_refused(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        normalize_sdist(make_sdist(tmp_path / "in.tar.gz", files), tmp_path, 0)


def test_a_file_from_outside_the_package_may_be_anywhere_if_it_is_the_same(tmp_path):
    sdist = make_sdist(tmp_path / "in.tar.gz", {"copied/a.h": "new", "copied/b.h": "old"})
    paths = ["../a.h", "../b.h", "a.h", "copied/a.h", "copied/b.h"]
    compiled = dict.fromkeys(paths, hashlib.sha256(b"new").hexdigest())
    assert find_missing_files(sdist, compiled) == ["../b.h", "a.h", "copied/b.h"]


TARGETS = st.sampled_from(["d", "d/f", "x", "y", "x/f", "y/f", "../outside", "nothing"])


@given(TARGETS, TARGETS, TARGETS.filter(lambda path: ".." not in path))
def test_links_are_followed_as_the_file_system_does(tmp_path_factory, x, y, path):
    folder = tmp_path_factory.mktemp("links")
    sdist = make_sdist(folder / "in.tar.gz", {"d/f": ""}, {"x": x, "y": y}, top="top")
    subprocess.run(["tar", "xf", sdist], cwd=folder, check=True)
    assert (
        bool(find_missing_files(sdist, {path: hashlib.sha256().hexdigest()}))
        != (folder / "top" / path).is_file()
    )
