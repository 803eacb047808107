"""Apply patches that the real git and diff made, in the forms in which people save them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pipeline.source.git_apply import apply_patch
from pipeline.source.patch_text import PatchError
from tests.support.builds import write
from tests.support.command import commit_all, git

LINES = "".join(f"line {number}\n" for number in range(1, 21)) + "\n"
EDITED = LINES.replace("line 2\n", "line 2\ntwo\n").replace("line 19\n", "nineteen\n")


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts]
    return {
        str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in files
    }


def shell(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True)
    assert done.stdout, done.stderr
    return done.stdout


@pytest.fixture
def old(tmp_path):
    """The source. It is in a subfolder of a repository, where `git apply` would skip files."""
    git(tmp_path, "init", "-q")
    # The x.txt at the top catches a patch from which one folder too many is stripped.
    return write(tmp_path / "old", {"src/x.txt": LINES, "x.txt": LINES, "run é.sh": "#!/bin/sh\n"})


@pytest.fixture
def new(old):
    new = Path(shutil.copytree(old, old.with_name("new")))
    commit_all(new)
    return write(new, {"src/x.txt": EDITED})


@pytest.mark.parametrize(
    "command",
    [
        "git diff",
        "git diff --no-prefix",
        "git diff -U0",
        "git -c diff.mnemonicPrefix=true diff",
        "cd .. && diff -ru -x .git old new",
        "diff -ru -x .git ../old .",
        "cp ../old/src/x.txt src/x.txt.orig; diff -u src/x.txt.orig src/x.txt; rm src/*.orig",
        "diff -u --label src/x.txt --label /tmp/edited.txt ../old/src/x.txt src/x.txt",
    ],
)
def test_each_way_to_make_a_patch(old, new, command):
    apply_patch(shell(command, new), old, Path())
    assert contents(old) == contents(new)


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda data: re.sub(rb" +\n", b"\n", data).rstrip(),
    ],
    ids=["crlf", "bom", "powershell", "trimmed"],
)
def test_each_way_to_save_a_patch(old, new, save):
    apply_patch(save(shell("git diff", new)), old, Path())
    assert contents(old) == contents(new)


@pytest.mark.parametrize("source_ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("patch_ending", [b"\n", b"\r\n"])
def test_a_file_keeps_its_line_endings(old, new, source_ending, patch_ending):
    (old / "src/x.txt").write_bytes(LINES.encode().replace(b"\n", source_ending))
    (new / "src/x.txt").write_bytes(LINES.encode().replace(b"\n", patch_ending))
    commit_all(new)
    (new / "src/x.txt").write_bytes(EDITED.encode().replace(b"\n", patch_ending))
    apply_patch(shell("git diff", new), old, Path())
    assert (old / "src/x.txt").read_bytes() == EDITED.encode().replace(b"\n", source_ending)


def test_the_sources_gitattributes_do_not_change_a_file(old, new):
    patch = shell("git diff", new)
    write(old, {".gitattributes": "* text eol=crlf\n"})
    apply_patch(patch, old, Path())
    assert (old / "src/x.txt").read_bytes() == EDITED.encode()


def test_a_series_of_commits_with_every_kind_of_change(old, new):
    git(new, "commit", "-am", "edit\n\nOnly in tests: this\n- is\n+ a message")
    (new / "x.txt").rename(new / "moved.txt")
    (new / "run é.sh").chmod(0o644)
    (new / "data.bin").write_bytes(b"\0\1\r\n")
    write(new, {"empty": "", "deep/new.txt": "no newline", "src/x.txt": EDITED + "more\n"})
    commit_all(new)
    apply_patch(shell("git format-patch -2 --stdout", new), old, Path())
    assert contents(old) == contents(new)


def test_plain_diff_adds_and_deletes_files(old, new):
    (new / "x.txt").unlink()
    write(new, {"deep/new.txt": "new\n", "run é.sh": "#!/bin/sh\ntrue\n"})
    apply_patch(shell("diff -ruN -x .git old new", old.parent), old, Path())
    assert contents(old) == contents(new)


def test_names_may_start_at_the_repository(old, new):
    patch = shell("git diff --src-prefix=a/libs/old/ --dst-prefix=b/libs/old/", new)
    apply_patch(patch, old, Path("libs/old"))
    assert contents(old) == contents(new)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("git diff | sed 's/line 18/other/'", r"hunk 2 \(@@ -16,6 .*\) does not match src/x.txt"),
        ("git diff | sed s,src/x,lib/x,g", "the source has no file lib/x.txt"),
        ("git diff | sed s,src/x,../new/x,g", "not a path inside the source"),
        ("git diff -R", "the source already has these changes"),
        ("git diff; echo +more", "hunk at line 12 does not have the number of lines"),
        ("git diff | grep -v two", "hunk at line 5 does not have the number of lines"),
        ("git diff; diff ../old/src/x.txt src/x.txt", "cannot be applied: 2a3"),
        ("touch y; cd ..; diff -ru -x .git old new", "Only in new: y"),
        ("printf '\\0' > x.txt; git diff", "git diff --binary"),
        (
            f"git update-index --add --cacheinfo 160000,{'1' * 40},sub; git diff --cached",
            "--submodule=diff",
        ),
        ("printf -- '--- x\\n+++ x\\n@@\\n+y\\n'; git diff", "damaged at line"),
        ("echo '<html>'", "holds no changes"),
    ],
)
def test_a_patch_is_applied_whole_or_refused(old, new, command, message):
    before = contents(old)
    with pytest.raises(PatchError) as raised:
        apply_patch(shell(command, new), old, Path())
    assert re.search(message, f"{raised.value.message}; {raised.value.fix}")
    assert contents(old) == before


def test_a_patch_does_not_follow_a_link_out_of_the_source(old, new):
    patch = shell("git diff -R", new)
    shutil.rmtree(old / "src")
    (old / "src").symlink_to(new / "src")
    with pytest.raises(PatchError, match="symbolic link"):
        apply_patch(patch, old, Path())
    assert (new / "src/x.txt").read_text() == EDITED
