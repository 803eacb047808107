"""Publish wheels as wheel variants, so that uv can choose between them by GPU and driver.

The format is a draft, and no other module knows it. This is the form that uv 0.13 reads: PEP 825's
files, with the provider that it needs to learn about NVIDIA's GPUs.
"""

import calendar
import hashlib
import json
import shlex
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from pipeline.cuda.arch import TEGRA, Capability
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import cuda_major_need, gpu_need, is_new_enough
from pipeline.cuda.gpus import GPU_NAMES, describe_gpu
from pipeline.cuda.toolkits import TOOLKITS, CudaVersion
from pipeline.errors import ReleaseError
from pipeline.machine.resources import usable_cores
from pipeline.plan.axes import Machine
from pipeline.plan.job import Plan
from pipeline.progress import Progress
from pipeline.record import file_sha256, variants_folder
from pipeline.release.manifest import METADATA_SUFFIX, Manifest, Release, VariantCopy, Wheel
from pipeline.release.stores.store import Asset
from pipeline.wheel.rewrite import Stamp, read_metadata_file, rewrite_wheel
from pipeline.wheel.rewrite_text import get_fields

_Properties = dict[str, dict[str, list[str]]]
"""The values of each feature in each namespace. A machine must match one value of every feature."""

_NULL_LABEL = "null"
# Without `providers`, uv takes the null variant in silence. It refuses priorities for features.
_HEADER = {
    "$schema": "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json",
    "default-priorities": {"namespace": ["nvidia"]},
    "providers": {
        "nvidia": {
            "requires": ["nvidia-variant-provider"],
            "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
        }
    },
}
_MAJORS_OF_PROVIDER = range(5, 13)
_DGX_SPARK = Capability(12, 1)


def add_variants(
    manifest: Manifest,
    plan: Plan,
    paths: Iterable[Path],
    base: Release | None,
    releases: Sequence[Release],
    progress: Progress,
) -> Manifest:
    """Write the copies of the wheels at `paths`, and list them in the manifest.

    `base` is the release that the wheels are added to. `releases` are all those in the store.
    """
    if not plan.recipe.release.variants:
        return manifest
    published = base.manifest.wheels if base else ()
    if base and not any(wheel.variants for wheel in published):
        # uv would see the new wheels alone, and choose between those.
        progress.warn(f"{manifest.tag} has no variants, so its new wheels get none")
        return manifest
    _require_one_name_and_version([*published, *manifest.wheels])

    path_by_file = {path.name: path for path in paths}
    wheels = []
    for wheel in manifest.wheels:
        labels: dict[str | None, _Properties] = {}
        labels.update(find_variants(wheel))
        if _is_for_pip(wheel, plan, published):
            labels[None] = {}
        _warn_of_unlisted_gpus(wheel, progress)
        copies = []
        for label, properties in labels.items():
            version = _shared_version(manifest, wheel)
            copies.append(_write_copy(path_by_file[wheel.file], version, label, properties))
        wheels.append(wheel.model_copy(update={"variants": tuple(copies)}))
    manifest = manifest.model_copy(update={"wheels": tuple(wheels)})
    _require_new_names(manifest, releases)
    return manifest


def _shared_version(manifest: Manifest, wheel: Wheel) -> Version:
    """Variants must have one version. With the date in it, each release has its own file names."""
    return Version(f"{Version(wheel.version).public}+{manifest.release_date}")


def _require_one_name_and_version(wheels: Sequence[Wheel]) -> None:
    names = sorted({f"{wheel.distribution} {Version(wheel.version).public}" for wheel in wheels})
    if len(names) > 1:
        raise ReleaseError(
            f"variants must have one name and version, but the wheels are {' and '.join(names)}",
            "set distribution and version at the top of the recipe, or remove release.variants",
        )


def _require_new_names(manifest: Manifest, releases: Sequence[Release]) -> None:
    """Another recipe may have released the same package on the same day."""
    digests = {copy.file: copy.sha256 for copy in list_copies(manifest)}
    for release in releases:
        if variants_index_path(release.manifest) != variants_index_path(manifest):
            continue
        for copy in list_copies(release.manifest):
            if digests.get(copy.file, copy.sha256) != copy.sha256:
                raise ReleaseError(
                    f"{release.manifest.tag} already holds {copy.file}, with other bytes",
                    f"build it again with --build {manifest.build + 1}, "
                    "or set release.variants in only one recipe",
                )


def _is_for_pip(wheel: Wheel, plan: Plan, published: Sequence[Wheel]) -> bool:
    """Return whether the wheel also gets a copy with no label, which is all that pip can read.

    One job for each machine does: the CPU job, or else the one with the oldest CUDA.
    """
    for other in published:
        if other.machine == wheel.machine and any(not copy.label for copy in other.variants):
            return other.job == wheel.job
    jobs = [job for job in plan.all_jobs if job.machine == wheel.machine]
    return min(jobs, key=lambda job: job.cuda or (0, 0)).id == wheel.job


def find_variants(wheel: Wheel) -> dict[str, _Properties]:
    """Return the properties of each label that the wheel is published under.

    A label has one minimum driver. So PTX that needs a newer driver than the cubins gets its own.
    """
    if not wheel.cuda:
        return {_NULL_LABEL: {}}
    values_by_cuda = defaultdict(set)
    for gpu in _list_gpus(wheel):
        claim = _find_claim(wheel, gpu)
        if claim:
            value, cuda = claim
            values_by_cuda[cuda].add(value)

    variants = {}
    for cuda, values in sorted(values_by_cuda.items()):
        features = {"cuda_version_lower_bound": [str(cuda)], "sm_arch": sorted(values)}
        # A label must mean the same on every machine, whichever jobs are added later.
        digest = hashlib.sha256(json.dumps(features).encode()).hexdigest()
        variants[f"{CudaVersion.parse(wheel.cuda).tag}_{digest[:6]}"] = {"nvidia": features}
    return variants


def _list_gpus(wheel: Wheel) -> list[Capability]:
    """List every known GPU that the wheel's kind of machine can have, and the provider can name."""
    gpus = {*GPU_NAMES, *wheel.compatibility.gpus}
    for toolkit in TOOLKITS.values():
        gpus |= set(map(Capability.from_number, toolkit.targets)) - TEGRA
    if wheel.machine != Machine.AARCH64:
        gpus -= {*TEGRA, _DGX_SPARK}
    return sorted(gpu for gpu in gpus if gpu.major in _MAJORS_OF_PROVIDER)


def _find_claim(wheel: Wheel, gpu: Capability) -> tuple[str, CudaVersion] | None:
    """Return a value of `sm_arch` that the GPU matches, and the CUDA that a driver must support.

    Each value matches several GPUs. Return None unless the wheel runs on all of them.
    """
    family = [other for other in _list_gpus(wheel) if other.major == gpu.major]
    matches_by_value = {}
    if wheel.compatibility.support_for(gpu).verdict is Verdict.JIT:
        matches_by_value[f"{gpu.major}0_virtual"] = family
    matches_by_value[f"{gpu.number}_real"] = [other for other in family if other >= gpu]
    for value, matches in matches_by_value.items():
        needs = [_find_cuda_of_driver(wheel, other) for other in matches]
        if all(needs):
            return value, max(filter(None, needs))
    return None


def _find_cuda_of_driver(wheel: Wheel, gpu: Capability) -> CudaVersion | None:
    """Return the CUDA of the oldest driver that runs all of the wheel on the GPU, if one does."""
    compatibility = wheel.compatibility
    cuda = CudaVersion.parse(wheel.cuda or "")
    support = compatibility.support_for(gpu)
    driver = support.driver
    if not compatibility.has_device_code:
        # It only calls NVIDIA's libraries, and those lack the GPUs that their CUDA has dropped.
        if cuda not in TOOLKITS or gpu.number < min(TOOLKITS[cuda].targets):
            return None
        driver = driver or cuda_major_need(cuda.major, "code from").driver
    if not support.verdict.runs or not driver:
        return None

    first_driver = gpu_need(gpu)
    if first_driver and first_driver.driver >= driver:
        # No older driver knows this GPU, so there is no need to say it in a label of its own.
        driver = compatibility.min_driver or driver
    new_enough = [each.version for each in TOOLKITS.values() if is_new_enough(each.driver, driver)]
    return min(new_enough, default=None)


def _warn_of_unlisted_gpus(wheel: Wheel, progress: Progress) -> None:
    unlisted = []
    for gpu in _list_gpus(wheel):
        support = wheel.compatibility.gpus.get(gpu)
        if support and support.verdict.runs and not _find_claim(wheel, gpu):
            unlisted.append(describe_gpu(gpu))
    if unlisted:
        progress.warn(
            f"uv will not choose {wheel.file} for {', '.join(unlisted)}: a variant must also run "
            "on each later GPU of that major version, with a known driver; add those to archs"
        )


def _write_copy(
    wheel: Path, version: Version, label: str | None, properties: _Properties
) -> VariantCopy:
    """Only the .dist-info folder differs. The same wheel always gives the same bytes."""
    stamp = Stamp(
        version=version,
        build_tag=None,
        requires=tuple(get_fields(read_metadata_file(wheel), "Requires-Dist")),
        in_modules=False,
        more_metadata=(("variant.json", _encode({label: properties})),) if label else (),
    )
    with zipfile.ZipFile(wheel) as archive:
        epoch = calendar.timegm(archive.infolist()[0].date_time)
    written = rewrite_wheel(wheel, variants_folder(wheel), stamp, epoch, usable_cores())
    file = f"{written.stem}-{label}.whl" if label else written.name
    path = written.replace(_copy_path(wheel, file))
    return VariantCopy(
        file=file,
        sha256=file_sha256(path),
        size=path.stat().st_size,
        metadata_sha256=hashlib.sha256(read_metadata_file(path)).hexdigest(),
        label=label,
        properties=properties,
    )


def _copy_path(wheel: Path, file: str) -> Path:
    # The suffix hides it from whatever collects `*.whl` in the output folder, such as an upload.
    return variants_folder(wheel) / f"{file}.copy"


def _encode(variants: Mapping[str, _Properties]) -> bytes:
    document = {**_HEADER, "variants": dict(sorted(variants.items()))}
    return json.dumps(document, indent=2).encode() + b"\n"


def list_copies(manifest: Manifest) -> list[VariantCopy]:
    return [copy for wheel in manifest.wheels for copy in wheel.variants]


def list_variant_assets(manifest: Manifest, paths: Mapping[str, Path]) -> Iterator[Asset]:
    """Yield the release's files for variants. `paths` has each built wheel, by its file name."""
    for wheel in manifest.wheels:
        for copy in wheel.variants:
            path = _copy_path(paths[wheel.file], copy.file)
            yield Asset(copy.file, copy.size, copy.sha256, path)
            yield Asset.document(copy.file + METADATA_SUFFIX, read_metadata_file(path))
    for name, data in render_variant_lists(list_copies(manifest)).items():
        yield Asset.document(manifest.document(name), data)


def render_variant_lists(copies: Iterable[VariantCopy]) -> dict[str, bytes]:
    """Return the `NAME-VERSION-variants.json` of each version that these copies have, by name."""
    variants_by_file: dict[str, dict[str, _Properties]] = defaultdict(dict)
    for copy in copies:
        if copy.label:
            name, version, *_ = copy.file.split("-")
            variants_by_file[f"{name}-{version}-variants.json"][copy.label] = copy.properties
    return {file: _encode(variants) for file, variants in variants_by_file.items()}


def render_site_lists(releases: Iterable[Release]) -> dict[str, bytes]:
    """Return the lists by their paths in the site. Each also has the variants of additions."""
    copies_by_folder: dict[str, list[VariantCopy]] = defaultdict(list)
    for release in releases:
        index_path = variants_index_path(release.manifest)
        for wheel in release.manifest.wheels:
            copies_by_folder[f"{index_path}/{wheel.distribution}"] += wheel.variants
    files = {}
    for folder, copies in copies_by_folder.items():
        for name, data in render_variant_lists(copies).items():
            files[f"{folder}/{name}"] = data
    return files


def variants_index_path(manifest: Manifest) -> str:
    """Return the path in the site of the one index that has all the variants."""
    return "pre/variants" if manifest.prerelease else "variants"


def has_variant_label(file: str) -> bool:
    """Return whether a wheel's file name ends with a label. A build tag starts with a digit."""
    fields = file.split("-")
    return len(fields) == 7 or (len(fields) == 6 and not fields[2][:1].isdigit())


def uv_command(name: str, index_url: str) -> str:
    words = ["uv", "pip", "install", "--preview-features", "wheel-variants", name]
    return shlex.join([*words, "--index", index_url])
