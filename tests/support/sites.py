"""Varied sites, and a user who follows fixes, for the tests of `install` and the front page."""

import random
import re
from dataclasses import replace

from packaging.version import Version

from pipeline.cuda.gpus import parse_gpu
from pipeline.cuda.toolkits import CudaVersion
from pipeline.cuda.torch import TORCH_RELEASES
from pipeline.install.gpu_options import typical_gpu, with_devices
from pipeline.machine.target import Target, Torch
from pipeline.record import Checkout, SourceRecord
from pipeline.release.manifest import Change
from tests.support.candidates import ARM, MAC, X86, release, wheel

HOSTILE_TEXT = "</script><img src=x onerror=\"document.title='ran'\"> & {url}"
NGC_2508 = "2.8.0a0+34c6371d24.nv25.08"
NGC_2510 = "2.9.0a0+145a3a7bda.nv25.10"


def extension(label, cuda, torch, *archs, **more):
    return wheel(label, cuda, *archs, torch=torch, name="ext", **more)


RELEASES = [
    release("20261227", extension("night", "13.0", "2.11"), prerelease=True),
    release("20261226", extension("bad", "13.0", "2.11"), yanked=HOSTILE_TEXT),
    release(
        "20261225",
        extension("cu131", "13.1", "2.11", "8.0;12.0;9.0+PTX", size=243_000_000),
        extension("cu128", "12.8", "2.10", python="cp312-cp312"),
        extension("spark", "13.0", "2.11", "12.1", platform=ARM),
        extension("cpu", None, "2.11", python="cp311-abi3"),
        extension("mac", None, "2.10", platform=MAC),
        commit="531bc03" + "f" * 33,
        previous="demo-20261224",
        changes=[Change(subject=HOSTILE_TEXT, kind="gpu", text="no longer runs on T4", loss=True)],
        source=SourceRecord(git=Checkout(commit="a" * 40, url="javascript:document.title='ran'")),
        omitted=[HOSTILE_TEXT],
    ),
    release("20261224", extension("old", "13.0", "2.11", "7.5;10.0")),
    release("20261223", extension("older", "13.0", "2.11", "7.5;10.0")),
    release("20261222", wheel("other", "13.0"), recipe=HOSTILE_TEXT, tag="other-20261222"),
]


def random_site(seed):
    """Return three releases of wheels that have little in common, newest first."""
    choose = random.Random(seed).choice
    releases = []
    for day in (3, 2, 1):
        wheels = []
        for number in range(choose([1, 2, 3])):
            platform = choose([X86, X86, ARM, MAC])
            cuda = None if platform == MAC else choose([None, "12.8", "13.0", "13.1"])
            archs = choose(["7.5;8.0", "9.0", "8.0+PTX", "10.0;12.0", None])
            python = choose(["py3-none", "cp311-abi3", "cp312-cp312", "cp314-cp314t"])
            torch = choose([None, "2.11"]) if seed % 2 else None
            label = f"d{day}n{number}"
            wheels.append(wheel(label, cuda, archs, python=python, platform=platform, torch=torch))
        state = choose([{}, {}, {"prerelease": True}, {"yanked": "bad"} if day > 1 else {}])
        releases.append(release(f"2026120{day}", *wheels, **state))
    return releases


def one_release(*wheels, **state):
    return [release("20261225", *wheels, **state)]


def stable(label, cuda, torch="2.10"):
    return wheel(label, cuda, "9.0", requires=[f"torch>={torch}"], min_torch="2.10")


def sibling(cuda, archs, **more):
    name = f"saxpy_cu{cuda[:2]}" if cuda else "saxpy_cpu"
    return wheel(name[6:], cuda, archs, **{"name": name, "project": "saxpy"} | more)


SIBLINGS = (sibling("13.0", "9.0;10.0"), sibling("12.8", "7.0;9.0"), sibling(None, None))


def parts(date, torch=True, requires_core=True):
    """Return a meta package, a core for each CUDA, and a binding for each core."""
    extras = {"cu12": "trio-cu12", "cu13": "trio-cu13", "torch": "trio-torch"}
    requires = [f"{name}==1.0; extra == '{extra}'" for extra, name in extras.items()]
    meta = {"name": "trio", "part": "meta", "job": "meta", "platform": "any"}
    wheels = [wheel(f"any.{date}", requires=requires, **meta)]
    for cuda, archs, minor in (("12.8", "8.0;9.0", "2.10"), ("13.0", "9.0;10.0", "2.11")):
        name, label = f"trio_cu{cuda[:2]}", f"cu{cuda.replace('.', '')}.{date}"
        core = wheel(label, cuda, archs, name=name, project="trio-core", part="core", job=name)
        keys = {"name": "trio_torch", "part": "torch", "job": label, "needs": ("meta", name)}
        requires = [f"{core.distribution}=={core.version}"] if requires_core else []
        binding = wheel(
            label, cuda, None, torch=minor if torch else None, requires=requires, **keys
        )
        wheels += [core, binding]
    return wheels


SITES = {
    "an extension": RELEASES[:-1],
    "one CUDA wheel": one_release(wheel("cu130", "13.0", "9.0")),
    "only macOS": one_release(wheel("mac", platform=MAC, python="cp39-cp39")),
    "only Jetson": one_release(wheel("orin", "12.6", "8.7", platform=ARM)),
    "only prereleases": one_release(wheel("cu130", "13.0"), wheel("cpu"), prerelease=True),
    "a CPU wheel for another Python": one_release(
        wheel("cu130", "13.0", python="cp312-cp312"), wheel("cpu", python="cp315-abi3")
    ),
    "drivers that are a bare branch, or unknown": one_release(
        wheel("cublas", "13.0", "9.0", drivers={"9.0": "590"}),
        wheel("ptx", "13.1", "8.0+PTX"),
        wheel("future", "13.0", "7.5", drivers={"7.5": None}),
    ),
    "an exact torch": one_release(
        wheel("pinned", "12.8", "9.0", torch="2.10", requires=["torch==2.10.1"]),
        wheel("loose", requires=["torch>=2.11"], requires_python=">=3.12"),
    ),
    "two torch versions": one_release(
        wheel("cu130", "13.0", "9.0", torch="2.11", python="cp312-cp312"),
        wheel("cpu", torch="2.10", platform=ARM),
    ),
    "the stable ABI": one_release(stable("cu130", "13.0"), stable("cu128", "12.8", "2.11")),
    "a move to the stable ABI": [
        release("20261226", stable("cu130", "13.0", "2.11")),
        release("20261225", wheel("old", "13.0", "9.0", torch="2.10", python="cp312-cp312")),
    ],
    "only NGC": one_release(wheel("ngc25.8", "13.0", "9.0", torch=NGC_2508)),
    "NGC and a public torch": one_release(
        wheel("ngc25.8", "13.0", "9.0", torch=NGC_2508),
        wheel("ngc25.10", "13.0", "9.0", torch=NGC_2510),
        wheel("public", "12.8", "9.0", torch="2.8"),
    ),
    "uncommon Pythons": one_release(
        wheel("old", python="cp313-cp313t", platform=ARM), wheel("new", requires_python=">=3.15")
    ),
    "a wheel that runs nowhere": one_release(
        wheel("tegra", "12.6", "8.7"), wheel("cpu", platform=ARM, python="cp312-cp312")
    ),
    **{f"random {seed}": random_site(seed) for seed in (0, 2, 4)},
}
"""The releases of one project, newest first. Each site has a wheel that is not yanked."""


def corrected(form):
    is_arm_chip = form["platform"] == "Linux x86_64" and form["gpu"] in ("8.7", "11.0", "12.1")
    return form | {"platform": "Linux aarch64"} if is_arm_chip else form


def target_from_form(form):
    """Return the machine of a user who answers the front page's questions like this."""
    system, machine = corrected(form)["platform"].split()
    python = Version(form["python"].removesuffix("t") + ".5")
    bare = Target(system, machine, Version("26.0"), python, form["python"].endswith("t"))
    gpu = form["gpu"] if system == "Linux" else "none"
    driver = {"older": "470.10", "any": "580"}.get(form["driver"], form["driver"])
    return with_devices(replace(bare, torch=_torch_from_form(form["torch"])), [gpu], driver)


def _torch_from_form(value):
    value = {"other": "1.13+cpu", "ngc": "2.8.0a0+5228986c39.nv25.06"}.get(value, value)
    if ".nv" in value:
        return Torch(Version(value), CudaVersion(13, 0))
    version, _, build = value.partition("+")
    if not build:
        return None
    return Torch(Version(version), None if build == "cpu" else CudaVersion.parse(build))


def follow(fix, target, prereleases):
    """Do what the words of one fix say. Return the new target, and whether to allow prereleases."""
    for step in fix.split("; and "):
        before = target, prereleases
        prereleases = prereleases or step in ("give --pre", "use a prerelease")
        target = _follow_step(step, target)
        assert (target, prereleases) != before, f"this step changes nothing: {step}"
    return target, prereleases


def _follow_step(step, target):
    if step.startswith("outside the container, "):
        target = replace(target, torch=None)
    if found := re.search(r"nvcr.io/nvidia/pytorch:([\d.]+)-py3", step):
        version = {"25.08": NGC_2508, "25.10": NGC_2510}[found[1]]
        target = replace(target, torch=Torch(Version(version), CudaVersion(13, 0)))
    if "CPU wheel" in step:
        target = replace(target, gpus=(), cpu_wanted=True)
    if found := re.match(r"use a (\w+) (\w+) machine", step):
        system = found[1].replace("macOS", "Darwin")
        version = target.system_version if system == target.system else Version("26.0")
        target = replace(target, system=system, machine=found[2], system_version=version)
    if found := re.search(r"(?:glibc|macOS) ([\d.]+) or newer", step):
        target = replace(target, system_version=Version(found[1]))
    if found := re.search(r"such as [^(]+\(([\d.]+)\)", step):
        target = replace(target, gpus=(typical_gpu(parse_gpu(found[1])),), cpu_wanted=False)
    if found := re.match(r"if you will not use the .*?(\d+\.\d)\)?,", step):
        kept = tuple(gpu for gpu in target.gpus if str(gpu.capability) != found[1])
        target = replace(target, gpus=kept)
    if found := re.search(r"driver (?:to )?([\d.]+) or newer", step):
        target = replace(target, driver=Version(found[1] + ".0"))
    if "driver to the newest" in step:
        target = replace(target, driver=Version("700.1"))
    if found := re.search(r"pip install 'torch>=[\d.]+'(?: --index-url \S+/(cu\d+))?", step):
        # pip takes the newest torch of that index.
        cuda = CudaVersion.parse(found[1] or "cu132")
        return replace(target, torch=Torch(Version("2.16.0"), cuda))
    if found := re.search(r"with Python (?:>=)?([\d.]+)(t?)$", step):
        target = replace(target, python=Version(found[1]), free_threaded=bool(found[2]))
    if found := re.search(r"'torch==([\d.]+)\.\*(?:,==([\d.]+))?'(?:.*/(cu\d+))?", step):
        cuda = CudaVersion.parse(found[3]) if found[3] else TORCH_RELEASES[found[1]].pypi_cuda
        # pip keeps an installed torch whose version matches, whatever its CUDA.
        if not target.torch or target.torch.minor != found[1] or "--force-reinstall" in step:
            target = replace(target, torch=Torch(Version(found[2] or f"{found[1]}.2"), cuda))
    if found := re.search(r"install torch(?:>=|==)([\d.]+) first", step):
        cuda = target.torch.cuda if target.torch else CudaVersion(12, 8)
        target = replace(target, torch=Torch(Version(found[1]), cuda))
    return target
