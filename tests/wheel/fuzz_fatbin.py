"""Fuzz the fatbin parser, guided by coverage. This needs atheris, and pytest does not run it.

python -m tests.wheel.fuzz_fatbin CORPUS_DIR -max_total_time=120
"""

import contextlib
import io
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pipeline.wheel"]):
    from pipeline.wheel.blob import Blob, Damaged
    from pipeline.wheel.device import DeviceSections, read_device_code
    from pipeline.wheel.elf import read_elf

from tests.support.launches import H100


def blob(data):
    return Blob(io.BytesIO(data), 0, len(data))


def parse_input(data):
    with contextlib.suppress(Damaged):
        read_device_code(DeviceSections([blob(data)]), every_entry=True)
        read_device_code(DeviceSections([blob(data)], [blob(data)]))


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for name in ("compress-speed", "compress-size", "compute_80", "sm_90a", "rdc-ptx"):
        _, sections = read_elf("k.so", blob(H100[name].build().read_bytes()))
        for number, section in enumerate([*sections.linked, *sections.relocatable]):
            (corpus / f"{name}-{number}").write_bytes(section.peek(0, section.size))
    atheris.Setup(sys.argv, parse_input)
    atheris.Fuzz()
