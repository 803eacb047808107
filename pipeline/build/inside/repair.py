"""Making a wheel stand alone, in the place where the libraries that it links can be found."""

import hashlib
import shutil
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .repair_rules import Repaired, Rules

_MAGICS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def repair(wheel: Path, dest: Path, spec: dict[str, Any]) -> dict[str, Any]:
    """Leave the repaired wheel in `dest`, and return what `build.repair.finish` needs to know.

    That wheel is a carrier. It is not compressed, and its RECORD and WHEEL are still the
    backend's, because `finish` has to rewrite them anyway.
    """
    rules = Rules(**spec)
    dest.mkdir(parents=True, exist_ok=True)
    name = wheel.name.split("-")[0]
    stem, platform = wheel.stem.rsplit("-", 1)
    with tempfile.TemporaryDirectory(prefix="repair-") as scratch:
        tree = Path(scratch).resolve()
        _unpack(wheel, tree)
        _move_binaries_to_root(tree)
        binaries = _binaries(tree)
        if not binaries:
            repaired = Repaired(platforms=[platform])
        elif rules.macos_target:
            from .repair_macos import repair_tree as repair_macos

            repaired = repair_macos(tree, binaries, name, platform, rules)
        else:
            from .repair_linux import repair_tree as repair_linux

            repaired = repair_linux(tree, binaries, name, rules)
        _pack(tree, dest / f"{stem}-{'.'.join(sorted(repaired.platforms))}.whl")
        vendored = [
            {"path": copy.relative_to(tree).as_posix(), "source": str(source)}
            | {"sha256": _sha256(copy)}
            | repaired.packages.get(source, {})
            for copy, source in sorted(repaired.vendored.items())
        ]
    for each in vendored:
        print(f"vendored {each['source']}", file=sys.stderr)
    return {"vendored": vendored, "needs": sorted(repaired.needs)}


def _unpack(wheel: Path, tree: Path) -> None:
    def extract(member: zipfile.ZipInfo) -> None:
        path = tree / member.filename
        path.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)
        path.chmod(0o755 if member.external_attr >> 16 & 0o111 else 0o644)

    with zipfile.ZipFile(wheel) as archive, ThreadPoolExecutor(8) as pool:
        # Of two members with one name the last wins, as it does for pip.
        members = {each.filename: each for each in archive.infolist() if not each.is_dir()}
        for name in members:
            if name.startswith("/") or ".." in name.split("/"):
                raise SystemExit(f"error: {wheel.name} holds {name}, which is outside the wheel")
        list(pool.map(extract, members.values()))


def _binaries(folder: Path) -> list[Path]:
    def is_binary(path: Path) -> bool:
        with path.open("rb") as stream:
            return stream.read(4) in _MAGICS

    return [path for path in sorted(folder.rglob("*")) if path.is_file() and is_binary(path)]


def _move_binaries_to_root(tree: Path) -> None:
    """Lay libraries out as they will be installed, so that paths between them come out right.

    setuptools puts a whole package into `.data/purelib` when a ctypes project corrects its tag.
    """
    for folder in [*tree.glob("*.data/purelib"), *tree.glob("*.data/platlib")]:
        if _binaries(folder):
            for path in [path for path in folder.rglob("*") if path.is_file()]:
                target = tree / path.relative_to(folder)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)


def _pack(tree: Path, wheel: Path) -> None:
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in sorted(tree.rglob("*")):
            if path.is_file():
                name = path.relative_to(tree)
                member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
                with path.open("rb") as source, archive.open(member, "w") as target:
                    shutil.copyfileobj(source, target, 1 << 20)


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
