"""A release's manifest, read as the wheels that `install` and the front page choose among."""

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from pipeline.cuda.arch import Archs
from pipeline.cuda.toolkits import CudaVersion
from pipeline.errors import UsageError
from pipeline.install.candidate import Candidate
from pipeline.machine.environment import parse_requirements
from pipeline.release.manifest import Release, Wheel


def candidates_of(releases: Iterable[Release]) -> list[Candidate]:
    return [candidate_of(each, wheel) for each in releases for wheel in each.manifest.wheels]


def candidate_of(release: Release, wheel: Wheel) -> Candidate:
    manifest = release.manifest
    try:
        name, version, _, tags = parse_wheel_filename(wheel.file)
        report = wheel.model_dump(include={"gpus", "cubin", "ptx"})
        report["drivers"] = {
            gpu: text and str(Version(text)) for gpu, text in wheel.drivers.items()
        }
        if wheel.gpus:
            Archs.parse([*wheel.cubin, *wheel.ptx])
        return Candidate(
            file=wheel.file,
            name=name,
            version=version,
            tags=tags,
            sha256=wheel.sha256,
            size=wheel.size,
            url=release.urls[wheel.file],
            release=manifest.tag,
            date=manifest.date,
            build=manifest.build,
            prerelease=manifest.prerelease,
            yanked=release.yanked.get(wheel.file),
            cuda=CudaVersion.parse(wheel.cuda) if wheel.cuda else None,
            torch=".".join(map(str, Version(wheel.torch).release[:2])) if wheel.torch else None,
            archs=Archs.parse(wheel.archs) if wheel.archs else Archs(),
            report=report,
            min_driver=Version(wheel.min_driver) if wheel.min_driver else None,
            glibc=Version(wheel.glibc) if wheel.glibc else None,
            requires=parse_requirements(wheel.requires),
            requires_python=SpecifierSet(wheel.requires_python or ""),
        )
    except ValueError as error:
        raise UsageError(
            f"release {manifest.tag} describes {wheel.file} wrongly: {error}",
            "restore its manifest from a copy, or upgrade pipeline if a newer one wrote it",
        ) from error
