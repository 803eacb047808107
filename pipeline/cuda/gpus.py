"""Convert between the names of GPUs and their compute capabilities."""

import re
from difflib import get_close_matches

from pipeline.cuda.arch import Capability

GPU_NAMES = {
    Capability(7, 0): "V100",
    Capability(7, 5): "T4, RTX 20",
    Capability(8, 0): "A100, A30",
    Capability(8, 6): "A10, A40, RTX 30",
    Capability(8, 7): "Jetson Orin",
    Capability(8, 9): "L4, L40, RTX 40",
    Capability(9, 0): "H100, H200, GH200",
    Capability(10, 0): "B200, GB200",
    Capability(10, 3): "B300, GB300",
    Capability(11, 0): "Jetson Thor",
    Capability(12, 0): "RTX 50, RTX PRO Blackwell",
    Capability(12, 1): "GB10 (DGX Spark)",
}
"""The capabilities that every report covers, each with its best-known GPUs."""

# Each pattern is matched at the start of a name, after the brand and the spaces are removed.
# The first match wins. Workstation cards reuse their numbers in several generations, so they come
# before the GeForce cards.
_MODELS = {
    r"(dgx)?spark|gb10": 121,
    r"rtxpro(\d{3,4}|blackwell)": 120,
    r"rtx\d{3,4}ada": 89,
    r"(rtx)?a\d{3,4}0(?<!a100)(?<!a800)|rtxa\d{3,4}": 86,
    r"(quadro)?rtx[34568]000": 75,
    r"(rtx)?50[5-9]0|rtx50": 120,
    r"(rtx)?40[5-9]0|rtx40|l(2|4|20|40)": 89,
    r"(rtx)?30[5-9]0|rtx30|a(2|10|16|40)": 86,
    r"(rtx)?20[6-8]0|rtx20|gtx16\d0|titanrtx|t(4|400|600|1000)": 75,
    r"(jetson)?(agx)?thor": 110,
    r"(jetson)?(agx)?orin": 87,
    r"g?b300": 103,
    r"g?b[12]00": 100,
    r"g?h(20|100|200|800)": 90,
    r"a(30|100|800)": 80,
    r"g?v100|titanv": 70,
    r"gtx10\d0|p(4|40)": 61,
    r"p100": 60,
}
_EXAMPLES = ("A100", "H100", "H200", "B200", "B300", "L40", "T4", "RTX 4090", "RTX 5090", "spark")


def parse_gpu(text: str) -> Capability:
    """Parse `9.0`, `sm_90`, `H100`, `rtx 5090`, `spark`, or a name as nvidia-smi prints it.

    Raise ValueError, with a message for the user, if the GPU is not known.
    """
    name = text.strip().lower()
    match = re.fullmatch(r"(?:sm[_-]?|compute_|cc ?)?([1-9][0-9]?)\.?([0-9])[af]?", name)
    # A bare `12` would be parsed as 1.2, so refuse it.
    if match and int(match[1]) >= 2:
        return Capability(int(match[1]), int(match[2]))

    # Remove the brand and the memory size. Otherwise `H100 80GB` would become `h10080gb`.
    # A form factor may still follow the model, as in A100-SXM4-80GB.
    name = re.sub(r"nvidia|geforce|tesla|(?<![0-9])[0-9]+ ?gb\b", " ", name)
    name = re.sub(r"[\s_-]", "", name)
    for pattern, number in _MODELS.items():
        if re.match(rf"(?:{pattern})(?![0-9])", name):
            return Capability.from_number(number)

    similar = get_close_matches(text.upper(), _EXAMPLES, n=1)
    if similar:
        fix = f"did you mean {similar[0]}? Or give its capability, such as 9.0"
    else:
        fix = "give a name such as H100, or its capability, such as 9.0"
    raise ValueError(f"{text!r} is no GPU that this tool knows; {fix}")


def describe_gpu(gpu: Capability) -> str:
    """Name a GPU for a message: `B200 (10.0)`, or `compute capability 13.0` if it has no name."""
    if gpu not in GPU_NAMES:
        return f"compute capability {gpu}"
    name = GPU_NAMES[gpu].split(",")[0]
    name = name.replace("GB10 (DGX Spark)", "DGX Spark")  # avoids two pairs of brackets
    return f"{name} ({gpu})"
