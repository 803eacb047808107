"""Name the copy of a wheel that a project's own setup.py downloads, as flash-attention's does."""

import re
from collections.abc import Sequence

from packaging.version import Version

from pipeline.plan.axes import Flavor
from pipeline.plan.job import Job
from pipeline.plan.layers import Layers
from pipeline.plan.placeholders import expand_placeholders


def download_label(job: Job) -> str | None:
    """Return the job's `download-label`, filled in. It keeps its capitals, unlike a version."""
    template = job.settings.download_label
    if not template or job.flavor is Flavor.MACOS or job.pure:
        return None
    if job.torch and job.torch.ngc:
        # In an NGC container, these scripts ask for the container's release.
        template = template.replace("{torch}", job.torch.ngc)
    return expand_placeholders(template, job)


def download_name(job: Job, wheel_name: str) -> str | None:
    """Return the name of the wheel's copy, or None if the job has no `download-label`."""
    label = download_label(job)
    if label is None:
        return None
    name, version, *_, python, abi, _ = wheel_name.split("-")
    return f"{name}-{Version(version).public}+{label}-{python}-{abi}-linux_{job.machine}.whl"


def check_download_labels(planned: Sequence[tuple[Job, Layers]]) -> None:
    """Raise RecipeError if a label is invalid or untrue, or if two files would have one name."""
    job_by_label: dict[object, Job] = {}
    for job, layers in planned:
        with layers.report_errors_at("download_label"):
            label = download_label(job)
            if label is None:
                continue
            _check_label(label, job)
            other = job_by_label.setdefault((job.distribution, job.machine, label.lower()), job)
            if other is not job:
                raise ValueError(
                    f"{other.id} and {job.id} both have the label {label}; "
                    "build one job for each label, or remove the key from one in overrides"
                )


def _check_label(label: str, job: Job) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]+(\.[A-Za-z0-9]+)*", label):
        raise ValueError(f"{label!r} cannot be part of a file name; use letters, digits and dots")
    if not job.cuda and re.search(r"\{cuda|^cu[0-9]", job.settings.download_label or ""):
        raise ValueError(f"{job.id} has no CUDA; move this key into linux-cuda")

    settings = job.settings
    has_same_form = settings.stamp == "label" and settings.repair.platform_tag == "linux"
    if has_same_form and label.lower() == job.label:
        raise ValueError("the wheel itself has that name; give the job another label")

    claimed_abi = re.search("cxx11abi(TRUE|FALSE)", label)
    if claimed_abi and job.torch and job.torch.release and not job.uses_installed_torch:
        # PyTorch moved to the new ABI in 2.7, and one release earlier for CUDA 12.6.
        first = (2, 6) if job.cuda == (12, 6) else (2, 7)
        abi = "TRUE" if job.torch.release >= first else "FALSE"
        if claimed_abi[1] != abi:
            raise ValueError(f"the torch of {job.id} has cxx11abi{abi}; set its label in overrides")
