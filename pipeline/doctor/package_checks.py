"""Check the packages in an environment for problems that pip does not report."""

import re
from collections import defaultdict
from collections.abc import Iterator

from packaging.version import Version

from pipeline.cuda.drivers import PACKAGE_FLOORS, cuda_major_need, format_driver, is_new_enough
from pipeline.doctor.check import Check, Status
from pipeline.doctor.cuda_packages import cuda_major, reported_packages, split_project_parts
from pipeline.doctor.facts import Facts
from pipeline.formatting import join_names
from pipeline.machine.environment import Environment, Package

# Older versions of cuDNN have slow depthwise convolutions on GPUs with compute capability 12.x.
_FIRST_FAST_CUDNN = Version("9.22")


def check_packages(facts: Facts) -> list[Check]:
    environment = facts.environment
    problems = [
        *_check_mixed_cuda_versions(environment),
        *_check_shared_files(environment),
        *_check_split_projects(environment),
        *_check_hidden_packages(environment),
    ]
    if facts.devices.driver:
        problems += _check_driver_for_package_versions(environment, facts.devices.driver)
        problems += _check_driver_for_cuda_versions(environment, facts.devices.driver)
    problems += _check_cudnn_speed(facts)
    if problems:
        return problems
    return [Check("packages", Status.OK, f"{len(environment.installed)} installed, no conflicts")]


def _check_mixed_cuda_versions(environment: Environment) -> Iterator[Check]:
    """Report packages that are built for different CUDA major versions.

    The cuDNN and NCCL wheels for two CUDA versions overwrite each other's files. Extensions can
    then load neither of them.
    """
    names_by_major = _group_by_cuda_major(environment)
    if len(names_by_major) < 2:
        return

    def preference(major: int) -> tuple[bool, int, int]:
        """Prefer torch's CUDA version, then the one with the most packages, then the newest."""
        names = names_by_major[major]
        return "torch" in names, len(names), major

    major_to_keep = max(names_by_major, key=preference)
    to_uninstall = []
    for major, names in names_by_major.items():
        if major != major_to_keep:
            to_uninstall += names

    groups = [f"cu{major} ({_shorten(names)})" for major, names in sorted(names_by_major.items())]
    message = f"packages for different CUDAs are mixed: {' and '.join(groups)}"
    fix = (
        f"pip uninstall {' '.join(to_uninstall)}; then install their CUDA {major_to_keep} builds "
        "with --force-reinstall, since the two share files"
    )
    yield Check("packages", Status.ERROR, message, fix)


def _group_by_cuda_major(environment: Environment) -> dict[int, list[str]]:
    """Group the names of the packages by CUDA major version. torch is first in its group."""
    names_by_major: dict[int, list[str]] = defaultdict(list)
    for name, package in sorted(environment.installed.items()):
        major = cuda_major(package)
        if major and name != "torch":
            names_by_major[major].append(name)
    torch = environment.target.torch
    if torch and torch.cuda:
        names_by_major[torch.cuda.major].insert(0, "torch")
    return names_by_major


def _shorten(names: list[str]) -> str:
    """Join the first three names, and count the rest."""
    text = ", ".join(names[:3])
    if len(names) > 3:
        text += f" and {len(names) - 3} more"
    return text


def _check_shared_files(environment: Environment) -> Iterator[Check]:
    """Report compiled packages that own the same files, as `x-cpu` and `x-cu13` do."""
    owners = defaultdict(list)
    for name, package in sorted(environment.installed.items()):
        if not package.pure:
            for file in package.main_files:
                owners[package.folder, file].append(name)
    example_by_owners: dict[tuple[str, ...], str] = {}
    for (_, file), names in owners.items():
        if len(set(names)) > 1:
            example_by_owners.setdefault(tuple(names), file)

    for sharing, file in example_by_owners.items():
        majors = [cuda_major(environment.installed[name]) for name in sharing]
        if None not in majors and len(set(majors)) > 1:
            continue  # The check for mixed CUDA versions reports these.
        message = f"{join_names(sharing)} overwrite each other's files, such as {file}"
        fix = f"pip uninstall {' '.join(sharing)}; then install only one of them"
        yield Check("packages", Status.WARNING, message, fix)


def _check_split_projects(environment: Environment) -> Iterator[Check]:
    """Check that a project that is split into packages has its parts, all in one version."""
    installed = environment.installed
    for package in installed.values():
        part_names = split_project_parts(package)
        if not part_names:
            continue
        parts = [installed[name] for name in part_names if name in installed]
        if not parts and _is_meta_package(package):
            yield _empty_meta_package_error(package, part_names)

        version = package.version.public
        for part in parts:
            if part.version.public != version:
                message = f"{part.name} is {part.version}, and {package.name} is {package.version}"
                fix = f"install {part.name}=={version}, because all parts need the same version"
                yield Check("packages", Status.ERROR, message, fix)


def _is_meta_package(package: Package) -> bool:
    """Return True if the package has no compiled code, and only its extras have requirements."""
    markers = [requirement.partition(";")[2] for requirement in package.requires]
    return package.pure and all("extra" in marker for marker in markers)


def _empty_meta_package_error(package: Package, part_names: list[str]) -> Check:
    extras = set(re.findall(r"extra == .([\w.-]+)", " ".join(package.requires)))
    message = (
        f"{package.name} is an empty meta package: none of {', '.join(part_names)} is installed"
    )
    fix = (
        f"install {package.name}[EXTRA]=={package.version}, "
        f"where EXTRA is one of: {', '.join(sorted(extras))}"
    )
    return Check("packages", Status.ERROR, message, fix)


def _check_hidden_packages(environment: Environment) -> Iterator[Check]:
    """Report a package that is on `sys.path` twice, in different versions.

    This happens when a container image has its own copy of a package that the user has just built.
    """
    reported_names = {package.name for package in reported_packages(environment)}
    for package in environment.packages:
        first = environment.installed[package.name]
        if package.name in reported_names and first.version != package.version:
            message = (
                f"{package.name} {first.version} in {first.folder} "
                f"hides {package.version} in {package.folder}"
            )
            fix = "uninstall the version that you do not want to import"
            yield Check("packages", Status.WARNING, message, fix)


def _check_driver_for_package_versions(
    environment: Environment, driver: Version
) -> Iterator[Check]:
    """Check the packages that need a newer driver than their CUDA major version does."""
    for name, (since_version, needed_driver) in PACKAGE_FLOORS.items():
        package = environment.installed.get(name)
        if package is None or package.version < since_version:
            continue
        if not is_new_enough(driver, needed_driver):
            message = (
                f"{name} {package.version} needs driver {needed_driver}; "
                f"you have {format_driver(driver)}"
            )
            fix = f"update the driver, or install '{name}<{since_version}'"
            yield Check("packages", Status.ERROR, message, fix)


def _check_driver_for_cuda_versions(environment: Environment, driver: Version) -> Iterator[Check]:
    """Check that the driver supports each CUDA major version that a package is built for."""
    example_by_major = {}
    for name, package in environment.installed.items():
        major = cuda_major(package)
        if major:
            example_by_major[major] = name

    # The torch check already covers torch's CUDA version.
    torch = environment.target.torch
    if torch and torch.cuda:
        example_by_major.pop(torch.cuda.major, None)

    for major, name in example_by_major.items():
        need = cuda_major_need(major, name)
        if need.is_met_by(driver) is False:
            message = (
                f"{name} is for CUDA {major}, which needs driver {need}; "
                f"you have {format_driver(driver)}"
            )
            fix = "update the driver, or install a build for an older CUDA version"
            yield Check("packages", Status.ERROR, message, fix)


def _check_cudnn_speed(facts: Facts) -> Iterator[Check]:
    if not any(gpu.capability.major == 12 for gpu in facts.devices.gpus):
        return
    for name, package in facts.environment.installed.items():
        if name.startswith("nvidia-cudnn-cu") and package.version < _FIRST_FAST_CUDNN:
            message = f"{name} {package.version} has slow depthwise convolutions on this GPU"
            fix = f"update to cuDNN {_FIRST_FAST_CUDNN} or newer"
            yield Check("packages", Status.NOTE, message, fix)
