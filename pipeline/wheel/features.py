"""Features, and the evidence in a wheel that proves one."""

import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pipeline.cuda.libraries import plain_soname
from pipeline.wheel.facts import Binary, WheelFacts


@dataclass(frozen=True)
class Evidence:
    """Patterns, of which any one that matches proves the feature. A probe overrules them."""

    library: tuple[str, ...] = ()
    symbol: tuple[str, ...] = ()
    file: tuple[str, ...] = ()
    requirement: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    probe: str | None = None
    device_code: bool = False


def _libraries(stems: str) -> tuple[str, ...]:
    forms = ("lib{}.*", "lib{}-*", "{}*.dll")
    return tuple(form.format(stem) for stem in stems.split() for form in forms)


# A requirement alone proves none of the native ones: it stays when a build falls back in silence.
FEATURES = {
    "cuda": Evidence(
        _libraries("cuda cudart cublas cublasLt cufft curand cusolver cusparse nvrtc"),
        ("cudaLaunchKernel", "cuLaunchKernel"),
        device_code=True,
    ),
    "cudnn": Evidence(_libraries("cudnn cudnn_*"), ("cudnnCreate",)),
    "nccl": Evidence(_libraries("nccl"), ("ncclCommInitRank", "ncclAllReduce")),
    "opencv": Evidence(_libraries("opencv_*"), ("_ZN2cv3Mat*", "PyInit_cv2")),
    "onednn": Evidence(_libraries("dnnl mkldnn"), ("dnnl_primitive_*", "dnnl_engine_create")),
    "openmp": Evidence(
        (*_libraries("gomp omp iomp5 vcomp"), "libomp*.dll", "libiomp5md.dll"),
        ("GOMP_parallel*", "__kmpc_fork_call"),
    ),
    "openblas": Evidence(("*openblas*",), ("openblas_get_config*",)),
    "onnx": Evidence(
        _libraries("onnx onnx_proto onnxruntime"),
        ("_ZN4onnx*", "OrtGetApiBase"),
        requirement=("onnx", "onnxruntime", "onnxruntime-gpu"),
    ),
}


def find_evidence(wheel: WheelFacts, evidence: Evidence) -> str | None:
    """The first proof in the wheel's bytes, in words."""
    for binary in wheel.binaries:
        if evidence.device_code and binary.device:
            return f"{binary.path} holds device code"
        if not binary.executable and _matches(plain_soname(binary.name), evidence.library):
            return f"it bundles {binary.path}"
        for needed in binary.needed:
            if _matches(plain_soname(posixpath.basename(needed)), evidence.library):
                return f"{binary.path} links {needed}"
    for binary in wheel.binaries if evidence.symbol else ():
        if symbol := _symbol(binary, evidence.symbol):
            return f"{binary.path} has the symbol {symbol}"
    for member in wheel.members if evidence.file else ():
        if _matches(member.path, evidence.file):
            return f"it holds {member.path}"
    for each in wheel.metadata.dependencies:
        if _matches(each.name, evidence.extra if each.extra else evidence.requirement):
            return f"it requires {each.requirement}"
    return None


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _symbol(binary: Binary, patterns: tuple[str, ...]) -> str | None:
    for text in (binary.exports, "\n".join(binary.imports)):
        for pattern in patterns:
            # A plain search for its longest fixed part rules out nearly every binary at once.
            if max(re.split(r"[*?]|\[.*?\]", pattern), key=len) in text:
                names = (name for name in text.split("\n") if fnmatchcase(name, pattern))
                if found := min(names, default=None):
                    return found
    return None
