"""GPUs by name, and their compute capabilities."""

import re
from difflib import get_close_matches

from pipeline.cuda.arch import Capability

GPU_NAMES = {
    Capability.from_number(number): names
    for number, names in {
        70: "V100",
        75: "T4, RTX 20",
        80: "A100, A30",
        86: "A10, A40, RTX 30",
        87: "Jetson Orin",
        89: "L4, L40, RTX 40",
        90: "H100, H200, GH200",
        100: "B200, GB200",
        103: "B300, GB300",
        110: "Jetson Thor",
        120: "RTX 50, RTX PRO Blackwell",
        121: "GB10 (DGX Spark)",
    }.items()
}
"""The capabilities that every report covers, each with its best-known GPUs."""

# Matched at the start of a name that has lost its brand and its spaces. The first match wins, so
# the workstation cards, whose numbers recur in several generations, come before the GeForce ones.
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
    """Read `9.0`, `sm_90`, `H100`, `rtx 5090`, `spark`, or a name as nvidia-smi prints it.

    Raises ValueError with a message for the user.
    """
    lower = text.strip().lower()
    number = re.fullmatch(r"(?:sm[_-]?|compute_|cc ?)?([1-9][0-9]?)\.?([0-9])[af]?", lower)
    if number and int(number[1]) >= 2:
        return Capability(int(number[1]), int(number[2]))
    # A memory size or form factor may follow the model: A100-SXM4-80GB, H100 80GB HBM3.
    words = re.sub(r"nvidia|geforce|tesla|(?<![0-9])[0-9]+ ?gb\b", " ", lower)
    name = re.sub(r"[\s_-]", "", words)
    for pattern, found in _MODELS.items():
        if re.match(rf"(?:{pattern})(?![0-9])", name):
            return Capability.from_number(found)
    close = get_close_matches(text.upper(), _EXAMPLES, n=1)
    hint = f"did you mean {close[0]}? Or give" if close else "give a name such as H100, or"
    raise ValueError(f"{text!r} is no GPU that is known here; {hint} its capability, such as 9.0")


def describe_gpu(gpu: Capability) -> str:
    """`B200 (10.0)`; for a capability that has no name here, `compute capability 13.0`."""
    if gpu not in GPU_NAMES:
        return f"compute capability {gpu}"
    first = GPU_NAMES[gpu].split(",")[0]
    return f"{first.replace('GB10 (DGX Spark)', 'DGX Spark')} ({gpu})"
