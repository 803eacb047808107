"""Prepare the rules for repair, and stamp the wheel that repair returns.

The repair itself is in `inside/repair`, and runs where the wheel was built.
"""

import json
import re
from functools import cache
from pathlib import Path
from urllib.parse import quote, urlencode

from packaging.requirements import Requirement

from pipeline.build.debug_symbols import compress_symbols
from pipeline.build.inside.repair.rules import RepairRules
from pipeline.build.inside.results import Package, RepairReport, VendoredLibrary
from pipeline.build.part_pins import NO_OTHER_PARTS, OtherParts, backend_name, pin_parts
from pipeline.build.repair_requires import requirements
from pipeline.cuda.libraries import DRIVER_FILES, NVIDIA_LIBRARIES, TORCH_FILES, NvidiaLibrary
from pipeline.machine.resources import usable_cores
from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job
from pipeline.plan.placeholders import expand_placeholders
from pipeline.plan.release_date import ReleaseDate
from pipeline.recipe.cuda_libs import find_cuda_library
from pipeline.record import Vendored
from pipeline.supply.libraries import LIBRARY_PATH, pip_library_folders
from pipeline.supply.supply import Supply
from pipeline.wheel.rewrite import Stamp, read_metadata_file, rewrite_wheel
from pipeline.wheel.rewrite_text import get_fields


def repair_rules(job: Job, supply: Supply) -> RepairRules:
    settings = job.settings
    never_vendored = [DRIVER_FILES]
    always_reachable = []
    if job.cuda:
        for text in settings.cuda_libs:
            name = Requirement(expand_placeholders(text, job)).name
            always_reachable.append(_file_pattern(find_cuda_library(name)))
    else:
        never_vendored += [_file_pattern(library) for library in NVIDIA_LIBRARIES.values()]
    return RepairRules(
        machine=job.machine,
        macos_target=settings.macos_target if job.flavor is Flavor.MACOS else None,
        plain_tag=settings.repair.platform_tag == "linux",
        search_folders=[str(folder) for folder in supply.paths.get(LIBRARY_PATH, ())],
        provided=_provided_libraries(job, supply),
        always_reachable=always_reachable,
        never_vendored=never_vendored,
        exclude=list(settings.repair.exclude),
        strip=settings.repair.strip,
        lib_dir=settings.repair.lib_dir,
    )


def _provided_libraries(job: Job, supply: Supply) -> dict[str, str]:
    """Map a regex for each library that another package installs to its folder in site-packages."""
    provided = {
        re.escape(name): folder for name, folder in pip_library_folders(job, supply).items()
    }
    provided[TORCH_FILES] = "torch/lib"
    if job.torch:
        # A second OpenMP runtime would ignore torch's thread settings. On macOS it would abort.
        for name in ("libgomp.so.1", "libomp.dylib"):
            is_in_torch = any((site / "torch/lib" / name).exists() for site in supply.site_packages)
            # conda's and NGC's torch load a runtime from outside their own folder.
            if is_in_torch or job.uses_installed_torch:
                provided[re.escape(name)] = "torch/lib"
    if job.cuda:
        for library in NVIDIA_LIBRARIES.values():
            provided.setdefault(_file_pattern(library), library.folder(job.cuda.major))
    return provided


def _file_pattern(library: NvidiaLibrary) -> str:
    return rf"lib({library.files})\.so[.\d]*"


def name_before_stamp(repaired_name: str, job: Job) -> str:
    """Give a pure part the platform `any`. The gate refuses that if the wheel has a binary."""
    start, _, _ = repaired_name.rpartition("-")
    return f"{start}-any.whl" if job.pure and start.endswith("-none") else repaired_name


def stamp_wheel(
    wheel: Path,
    report: RepairReport,
    job: Job,
    release_date: ReleaseDate,
    supply: Supply,
    dest: Path,
    epoch: int,
    parts: OtherParts = NO_OTHER_PARTS,
) -> Path:
    """Stamp and compress a repaired wheel into the folder `dest`, and return the new file.

    If the wheel has debug symbols, their file is written beside it.
    """
    metadata = read_metadata_file(wheel)
    declared = get_fields(metadata, "Requires-Dist")
    version = release_date.version(job, get_fields(metadata, "Version")[0])
    requires = requirements(declared, report.needs, job, supply.packages)
    stamp = Stamp(
        version=version,
        build_tag=release_date.build_tag(job),
        requires=pin_parts(requires, backend_name(wheel.name), version, job, parts),
        in_modules=job.settings.repair.module_version,
        distribution=job.distribution,
    )
    stamped = rewrite_wheel(wheel, dest, stamp, epoch, usable_cores())
    if report.symbols:
        compress_symbols(Path(report.symbols), stamped, epoch)
    return stamped


def vendored_records(report: RepairReport) -> tuple[Vendored, ...]:
    """Return the build record's entries for the libraries that repair vendored."""
    return tuple(_vendored_record(library) for library in report.vendored)


def _vendored_record(library: VendoredLibrary) -> Vendored:
    source = Path(library.source)
    package = _find_conda_package(source) or library.system_package
    if package is None:
        return Vendored(path=library.path, sha256=library.sha256, name=source.name)
    return Vendored(
        path=library.path,
        sha256=library.sha256,
        name=package.name,
        version=package.version,
        purl=package.purl,
    )


def _find_conda_package(library: Path) -> Package | None:
    """Look for the library's conda prefix up to three folders above it, outermost first."""
    for prefix in reversed(library.parents[:3]):
        package = _conda_packages(prefix).get(library.relative_to(prefix).as_posix())
        if package:
            return package
    return None


@cache
def _conda_packages(prefix: Path) -> dict[str, Package]:
    """Map each library file of a conda prefix to its package."""
    packages = {}
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(path.read_bytes())
        name, version = record["name"], record["version"]
        query = urlencode({"build": record["build"], "subdir": record["subdir"]})
        package = Package(name, version, f"pkg:conda/{quote(name)}@{quote(version)}?{query}")
        for file in record["files"]:
            if file.startswith("lib"):
                packages[file] = package
    return packages
