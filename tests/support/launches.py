"""What an H100 with driver 580 does with each library. benchmarks/launches.py checks this."""

from functools import partial
from itertools import product
from typing import NamedTuple

from tests.support.kernel_kinds import KINDS, MODES, TOOLKITS, every_kind, kind_unit, unit_of
from tests.support.kernels import RELEASE, cuda_library, link, relocatable, unit


def _compressed(mode):
    return cuda_library(RELEASE, f"--compress-mode={mode}", "-Xfatbin", "-compress-all")


def _lto(archs):
    return link(kind_unit("printf", archs, "lto"), archs=archs, flags=("-dlto",))


def _guarded(oldest):
    """The source has the kernel only from that arch on."""
    code = f"""
        #if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= {oldest}0
        {KINDS["trivial"]}
        #else
        __global__ void NAME(int *out);
        #endif"""
    return link(unit("90"), unit_of(code, "guarded", "80;90;100"))


def _alone(kind):
    return link(kind_unit(kind, "90"))


def _beside_a_sound_unit(kind):
    return link(unit("90"), kind_unit(kind, "100"))


class Launch(NamedTuple):
    build: object
    verdict: str
    """The gate's, for 9.0."""
    errors: tuple
    """What the GPU returned for each launch_* function, in the order of their names."""


H100 = {
    "release": Launch(lambda: cuda_library(RELEASE), "native", (0,)),
    "compress-none": Launch(lambda: cuda_library(RELEASE, "--compress-mode=none"), "native", (0,)),
    "compress-speed": Launch(lambda: _compressed("speed"), "native", (0,)),
    "compress-balance": Launch(lambda: _compressed("balance"), "native", (0,)),
    "compress-size": Launch(lambda: _compressed("size"), "native", (0,)),
    "sm_90a": Launch(lambda: cuda_library("90a"), "native", (0,)),
    "compute_90a": Launch(lambda: cuda_library("compute_90a"), "jit", (0,)),
    "sm_90-by-13.3": Launch(lambda: cuda_library("90", cuda="13.3"), "native", (0,)),
    "sm_90-and-ptx-by-13.3": Launch(lambda: cuda_library("90+PTX", cuda="13.3"), "native", (0,)),
    "compute_80": Launch(lambda: cuda_library("compute_80"), "jit", (0,)),
    "compute_80-by-13.3": Launch(lambda: cuda_library("compute_80", cuda="13.3"), "jit", (222,)),
    "no-9.0": Launch(lambda: cuda_library(RELEASE.replace("9.0;", "")), "none", (209,)),
    "sm_80": Launch(lambda: cuda_library("80"), "none", (209,)),
    "compute_100": Launch(lambda: cuda_library("compute_100"), "none", (209,)),
    "blackwell-a-and-f": Launch(lambda: cuda_library("100a;120f+PTX"), "none", (209,)),
    "second-unit-lacks-9.0": Launch(
        lambda: link(unit(RELEASE), unit("80", "marlin_gemm")), "partial", (0, 209)
    ),
    "unit-with-no-kernels": Launch(lambda: link(unit(RELEASE), unit("80", None)), "native", (0,)),
    "rdc-ptx": Launch(lambda: relocatable("80+PTX", "80+PTX", "80"), "jit", (0, 0)),
    "rdc-cubin": Launch(lambda: relocatable("80;90", "80;90", "80;90"), "native", (0, 0)),
    "rdc-no-ptx": Launch(lambda: relocatable("80", "80", "80"), "none", (500, 500)),
    "rdc-one-ptx": Launch(lambda: relocatable("80+PTX", "80", "80"), "partial", (0, 500)),
    "rdc-linked-without-9.0": Launch(lambda: relocatable("80;90", "80;90", "80"), "native", (0, 0)),
    "rdc-linked-for-7.5": Launch(lambda: relocatable("80;90", "80;90", "75"), "native", (0, 0)),
    "rdc-ptx-linked-for-7.5": Launch(lambda: relocatable("80+PTX", "80+PTX", "75"), "jit", (0, 0)),
    "rdc-unit-lacks-9.0": Launch(lambda: relocatable("80;90", "80", "80;90"), "partial", (0, 500)),
    "rdc-unit-has-ptx-for-9.0": Launch(
        lambda: relocatable("80;90", "80+PTX", "80;90"), "native", (0, 0)
    ),
    "rdc-ptx-and-empty-unit": Launch(
        lambda: link(
            unit("80+PTX", "attention_fwd", "-rdc=true"),
            unit("80", None, "-rdc=true"),
            archs="80",
            flags=("-rdc=true",),
        ),
        "jit",
        (0,),
    ),
    "lto-cubin": Launch(partial(_lto, "90"), "native", (0,)),
    "lto-ptx": Launch(partial(_lto, "80+PTX"), "jit", (0,)),
    "lto-no-9.0": Launch(partial(_lto, "80"), "none", (500,)),
    "guarded-from-9.0": Launch(partial(_guarded, 90), "native", (0, 0)),
    "guarded-from-10.0": Launch(partial(_guarded, 100), "partial", (0, 500)),
}
for kind in KINDS:
    H100[kind] = Launch(partial(_alone, kind), "native", (0,))
    H100[f"{kind}-lacks-9.0"] = Launch(partial(_beside_a_sound_unit, kind), "partial", (0, 209))
for mode, cuda in product(MODES, TOOLKITS):
    build = partial(every_kind, mode, cuda)
    H100[f"every-kind-{mode}-by-{cuda}"] = Launch(build, "native", (0,) * len(KINDS))
