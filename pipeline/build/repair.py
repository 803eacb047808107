"""This machine's two ends of a repair: what `inside.repair` is told, and the finished wheel."""

import json
import re
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from packaging.requirements import Requirement

from pipeline.build.inside.repair_rules import Rules
from pipeline.build.repair_requires import requirements
from pipeline.cuda.libraries import DRIVER_FILES, NVIDIA_LIBRARIES, TORCH_FILES, NvidiaLibrary
from pipeline.machine.resources import cores
from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job
from pipeline.plan.placeholders import expand
from pipeline.plan.release_date import ReleaseDate
from pipeline.recipe.cuda_libs import find_cuda_library
from pipeline.record import Vendored
from pipeline.supply.libraries import LIBRARY_PATH, pip_libraries
from pipeline.supply.supply import Supply
from pipeline.wheel.rewrite import Stamp, read_metadata, rewrite
from pipeline.wheel.rewrite_text import get_fields


def repair_spec(job: Job, supply: Supply) -> dict[str, Any]:
    """The JSON that `inside.repair.repair` takes."""
    settings = job.settings
    provided = {re.escape(name): folder for name, folder in pip_libraries(job, supply).items()}
    provided[TORCH_FILES] = "torch/lib"
    # A second OpenMP runtime would ignore torch's thread settings, and on macOS it aborts.
    for name in ("libgomp.so.1", "libomp.dylib") if job.torch else ():
        if any((site / "torch" / "lib" / name).exists() for site in supply.site_packages):
            provided[re.escape(name)] = "torch/lib"
    never = [DRIVER_FILES]
    for library in NVIDIA_LIBRARIES.values():
        if job.cuda:
            provided.setdefault(_pattern(library), library.folder(job.cuda.major))
        else:
            never.append(_pattern(library))
    named = (Requirement(expand(text, job)).name for text in settings.cuda_libs if job.cuda)
    rules = Rules(
        machine=job.machine,
        macos_target=settings.macos_target if job.flavor is Flavor.MACOS else None,
        plain_tag=settings.repair.platform_tag == "linux",
        search=[str(folder) for folder in supply.paths.get(LIBRARY_PATH, ())],
        provided=provided,
        always=[_pattern(find_cuda_library(name)) for name in named],
        never=never,
        exclude=list(settings.repair.exclude),
    )
    return asdict(rules)


def _pattern(library: NvidiaLibrary) -> str:
    return rf"lib({library.files})\.so[.\d]*"


def finish(
    wheel: Path,
    facts: dict[str, Any],
    job: Job,
    release_date: ReleaseDate,
    supply: Supply,
    dest: Path,
    epoch: int,
) -> tuple[Path, tuple[Vendored, ...]]:
    """Stamp and compress what `inside.repair.repair` left, into the folder `dest`."""
    metadata = read_metadata(wheel)
    declared = get_fields(metadata, "Requires-Dist")
    stamp = Stamp(
        version=release_date.version(job, get_fields(metadata, "Version")[0]),
        build_tag=release_date.build_tag(job),
        requires=requirements(declared, facts["needs"], job, supply.packages),
        in_modules=job.settings.repair.module_version,
    )
    finished = rewrite(wheel, dest, stamp, epoch, cores())
    return finished, tuple(map(_vendored, facts["vendored"]))


def _vendored(fact: dict[str, str]) -> Vendored:
    source = Path(fact["source"])
    known = {"name": source.name} | fact
    for prefix in source.parents[:3]:
        known |= _conda_packages(prefix).get(source.relative_to(prefix).as_posix(), {})
    return Vendored.model_validate(known)


@cache
def _conda_packages(prefix: Path) -> dict[str, dict[str, str]]:
    """Name, version and purl of the package that each library of a conda prefix belongs to."""
    owners: dict[str, dict[str, str]] = {}
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(path.read_bytes())
        name, version = record["name"], record["version"]
        query = urlencode({"build": record["build"], "subdir": record["subdir"]})
        purl = f"pkg:conda/{quote(name)}@{quote(version)}?{query}"
        owner = {"name": name, "version": version, "purl": purl}
        owners |= {file: owner for file in record["files"] if file.startswith("lib")}
    return owners
