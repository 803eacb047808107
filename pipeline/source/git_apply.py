"""Apply one patch to a folder with `git apply`, and explain a failure."""

import os
import re
import tempfile
from pathlib import Path

from pipeline.errors import BuildError
from pipeline.process import capture
from pipeline.source.patch_text import NO_FILE, FileDiff, Hunk, PatchError, parse_patch

_REMAKE = "make the patch again from this version of the source, in the source's top folder"


def apply_patch(data: bytes, folder: Path, path_in_repository: Path) -> None:
    """Apply all of a patch, or raise PatchError.

    The patch's file names start at `folder`, or at the repository that has the folder at
    `path_in_repository`.
    """
    diffs = parse_patch(data)
    level = _count_folders_to_strip(diffs, folder, path_in_repository)
    lines = []
    for diff in diffs:
        name = _choose_name(diff, folder, level)
        lines += diff.header if diff.is_from_git else _plain_header(diff, name, level)
        for hunk in diff.hunks:
            lines += [hunk.header, *_with_line_endings_of(folder / name, hunk)]
    text = b"".join(line + b"\n" for line in lines)

    flags = [f"-p{level}"]
    if any(_has_no_context(diff) for diff in diffs):
        flags.append("--unidiff-zero")  # Without this, git adds lines at the end of the file.
    failure = _run_git_apply(text, folder, flags)
    if failure is None:
        return
    if _run_git_apply(text, folder, [*flags, "--reverse", "--check"]) is None:
        raise PatchError("the source already has these changes", "take the patch out of the recipe")
    raise _explain(failure, diffs, level)


def _paths(diff: FileDiff) -> list[Path]:
    return [Path(os.fsdecode(name)) for name in diff.names if name != NO_FILE]


def _stripped(diff: FileDiff, level: int) -> list[Path]:
    """List the diff's names without their first `level` folders, except those that lead outside."""
    paths = [Path(*path.parts[level:]) for path in _paths(diff)]
    return [path for path in paths if path.parts and not path.root and ".." not in path.parts]


def _count_folders_to_strip(diffs: list[FileDiff], folder: Path, path_in_repository: Path) -> int:
    """Choose the `-p` level at which most files exist. The likeliest level wins a tie."""
    levels = [1] if any(_has_prefixes(diff) for diff in diffs) else [0, 1]
    names = [name for diff in diffs for name in _stripped(diff, levels[0])]
    if all(name.is_relative_to(path_in_repository) for name in names):
        from_repository = levels[0] + len(path_in_repository.parts)
        if (folder / path_in_repository).exists():
            levels.append(from_repository)
        else:
            levels.insert(0, from_repository)

    def count_existing(level: int) -> int:
        return sum(any((folder / name).exists() for name in _stripped(d, level)) for d in diffs)

    return max(levels, key=count_existing)


def _has_prefixes(diff: FileDiff) -> bool:
    """Return whether the names start with folders such as a/ and b/, or old/ and new/."""
    paths = _paths(diff)
    if not paths or any(len(path.parts) < 2 for path in paths):
        return False
    old, new = paths[0].parts, paths[-1].parts
    if len(paths) == 1:
        return old[0] in ("a", "b")
    return (old[0], new[0]) == ("a", "b") or (old[0] != new[0] and old[1:] == new[1:])


def _choose_name(diff: FileDiff, folder: Path, level: int) -> Path:
    """Return the file that a diff changes. Its names may differ, as in `diff -u x.c.orig x.c`."""
    names = _stripped(diff, level)
    if not names:
        raise PatchError(f"{os.fsdecode(diff.names[-1])} is not a path inside the source", _REMAKE)
    existing = [name for name in names if (folder / name).exists()]
    return min(existing or names, key=lambda name: len(str(name)))


def _plain_header(diff: FileDiff, name: Path, level: int) -> list[bytes]:
    """Write the `---` and `+++` lines with one name. Keep the dates: 1970 means no file."""
    header = []
    for line, old_name in zip(diff.header, diff.names, strict=True):
        new_name = NO_FILE if old_name == NO_FILE else b"a/" * level + os.fsencode(name)
        date = line.partition(b"\t")[2]
        header.append(line[:4] + new_name + b"\t" + date)
    return header


def _with_line_endings_of(file: Path, hunk: Hunk) -> list[bytes]:
    """Return the hunk's lines. If they have CRLF and the file LF, or the reverse, convert them."""
    content = file.read_bytes() if file.is_file() else b""
    patch_has_crlf = any(line.endswith(b"\r") for line in hunk.lines if line[:1] in b" -")
    if patch_has_crlf and b"\r" not in content and content:
        return [line.removesuffix(b"\r") for line in hunk.lines]
    file_has_only_crlf = 0 < content.count(b"\r\n") == content.count(b"\n")
    if patch_has_crlf or not file_has_only_crlf:
        return hunk.lines
    lines: list[bytes] = []
    for line in hunk.lines:
        if line.startswith(b"\\"):  # This says that the line before it has no ending.
            lines[-1] = lines[-1].removesuffix(b"\r")
        lines.append(line.removesuffix(b"\r") + b"\r")
    return lines


def _has_no_context(diff: FileDiff) -> bool:
    """Recognise the output of `diff -U0`. A whole new or deleted file has no context either."""
    if any(line.startswith(b" ") for hunk in diff.hunks for line in hunk.lines):
        return False
    return bool(diff.hunks) and NO_FILE not in b" ".join(diff.header)


def _run_git_apply(text: bytes, folder: Path, flags: list[str]) -> str | None:
    """Return git's complaint, or None if the patch applied."""
    with tempfile.TemporaryDirectory() as temporary:
        file = Path(temporary, "patch")
        file.write_bytes(text)
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {
            # Hide every repository. In a subfolder of one, git skips files and reports success.
            "GIT_DIR": f"{temporary}/none",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "LC_ALL": "C",
        }
        try:
            capture("git", "apply", "--whitespace=nowarn", *flags, file, cwd=folder, env=env)
        except BuildError as error:
            if error.fix:  # git is not installed.
                raise
            return error.message.partition("\n")[2]
    return None


def _explain(failure: str, diffs: list[FileDiff], level: int) -> PatchError:
    """Turn git's complaint into an error that names the file and the hunk."""
    missing = re.search(r"error: (.+): No such file or directory", failure)
    if missing:
        return PatchError(f"the source has no file {missing[1]}", _REMAKE)
    failed = re.search(r"error: patch failed: (.+):(\d+)", failure)
    if failed:
        for diff in diffs:
            for number, hunk in enumerate(diff.hunks, start=1):
                if Path(failed[1]) in _stripped(diff, level) and hunk.old_start == int(failed[2]):
                    message = f"hunk {number} ({hunk.header.decode()}) does not match {failed[1]}"
                    return PatchError(message, _REMAKE)
    return PatchError(failure.replace("error: ", ""), _REMAKE)
