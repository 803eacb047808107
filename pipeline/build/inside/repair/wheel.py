"""Unpack a wheel, repair its binaries, and pack it again.

This runs where the wheel was built, because the libraries that it links can be found there.
"""

import hashlib
import shutil
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..results import RepairReport, StripOutcome, VendoredLibrary
from .lib_dir import check_lib_dir
from .rules import RepairedTree, RepairRules

# The first bytes of an ELF file, a 64-bit Mach-O file and a universal Mach-O file.
_BINARY_MAGICS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_BLOCK_SIZE = 1 << 20


def repair_wheel(wheel: Path, dest: Path, rules: RepairRules, results: Path) -> RepairReport:
    """Write the repaired wheel into the folder `dest`, and report what was done.

    That wheel cannot be installed yet. It is not compressed, and its RECORD and WHEEL files are
    still the backend's, because the host rewrites them anyway when it stamps the wheel.
    Debug symbols go into the folder `results`, which the host can read.
    """
    dest.mkdir(parents=True, exist_ok=True)
    distribution = wheel.name.split("-")[0]
    name_without_platform, platform = wheel.stem.rsplit("-", 1)
    with tempfile.TemporaryDirectory(prefix="repair-") as scratch:
        tree = Path(scratch).resolve() / "wheel"
        symbols = tree.with_name("symbols")
        _unpack(wheel, tree)
        _move_binaries_to_root(tree)
        repaired = _repair_tree(tree, distribution, platform, rules, symbols)
        platforms = ".".join(sorted(repaired.platforms))
        _pack(tree, dest / f"{name_without_platform}-{platforms}.whl")
        vendored = _describe_vendored(tree, repaired)
        archive = _pack_symbols(symbols, results / f"{wheel.name}.symbols")
    for library in vendored:
        print(f"vendored {library.source}", file=sys.stderr)
    return RepairReport(vendored, sorted(repaired.needs), _report_stripped(tree, repaired), archive)


def _repair_tree(
    tree: Path, distribution: str, platform: str, rules: RepairRules, symbols: Path
) -> RepairedTree:
    binaries = _find_binaries(tree)
    if not binaries:
        return RepairedTree(platforms=[platform])
    if rules.lib_dir:
        check_lib_dir(tree, rules.lib_dir, distribution)
    # The build tools hold either delocate or auditwheel, so only one of these can be imported.
    if rules.macos_target:
        from .macos import repair_macos_tree

        return repair_macos_tree(tree, binaries, distribution, platform, rules)
    from .linux import repair_linux_tree

    return repair_linux_tree(tree, binaries, distribution, rules, symbols)


def _describe_vendored(tree: Path, repaired: RepairedTree) -> list[VendoredLibrary]:
    return [
        VendoredLibrary(
            path=copy.relative_to(tree).as_posix(),
            source=str(original),
            sha256=_sha256(copy),
            system_package=repaired.packages.get(original),
        )
        for copy, original in sorted(repaired.vendored.items())
    ]


def _report_stripped(tree: Path, repaired: RepairedTree) -> dict[str, StripOutcome]:
    """Log what stripping did with each binary, and return that for the project's own binaries."""
    own = {}
    for path, outcome in sorted(repaired.stripped.items()):
        name = path.relative_to(tree).as_posix()
        print(f"{name}: {outcome.value}", file=sys.stderr)
        if path not in repaired.vendored:
            own[name] = outcome
    return own


def _pack_symbols(folder: Path, archive: Path) -> str | None:
    if not _list_files(folder):
        return None
    _pack(folder, archive)
    return str(archive)


def _unpack(wheel: Path, tree: Path) -> None:
    def extract(member: zipfile.ZipInfo) -> None:
        path = tree / member.filename
        path.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target, _BLOCK_SIZE)
        mode = member.external_attr >> 16
        path.chmod(0o755 if mode & 0o111 else 0o644)

    with zipfile.ZipFile(wheel) as archive, ThreadPoolExecutor(8) as pool:
        # If two members have the same name, the last one wins, as it does in pip.
        members = {member.filename: member for member in archive.infolist() if not member.is_dir()}
        for name in members:
            if name.startswith("/") or ".." in name.split("/"):
                raise SystemExit(f"error: {wheel.name} holds {name}, which is outside the wheel")
        list(pool.map(extract, members.values()))


def _list_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file()]


def _find_binaries(folder: Path) -> list[Path]:
    return [path for path in _list_files(folder) if _is_binary(path)]


def _is_binary(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) in _BINARY_MAGICS


def _move_binaries_to_root(tree: Path) -> None:
    """Lay out the libraries as they will be installed, so that relative paths to them are right.

    setuptools puts a whole package into `.data/purelib` when a ctypes project corrects its tag.
    """
    for folder in [*tree.glob("*.data/purelib"), *tree.glob("*.data/platlib")]:
        if not _find_binaries(folder):
            continue
        for path in _list_files(folder):
            target = tree / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)


def _pack(tree: Path, wheel: Path) -> None:
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in _list_files(tree):
            name = path.relative_to(tree)
            member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, _BLOCK_SIZE)


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(_BLOCK_SIZE):
            digest.update(block)
    return digest.hexdigest()
