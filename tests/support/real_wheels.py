"""Published wheels, pinned, that have or lack a known fault."""

import csv
import hashlib
import subprocess
import sys
from pathlib import Path

from pipeline.cache import cached_folder

with Path(__file__).with_suffix(".tsv").open(encoding="utf-8") as table:
    WHEELS = {row["name"]: row for row in csv.DictReader(table, delimiter="\t")}


def real_wheel(name):
    pin = WHEELS[name]

    def fill(folder):
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
        command += ["--platform", pin["platform"], "--python-version", pin["python"]]
        subprocess.run([*command, pin["requirement"]], check=True)
        (wheel,) = folder.glob("*.whl")
        with wheel.open("rb") as stream:
            assert hashlib.file_digest(stream, "sha256").hexdigest() == pin["sha256"]

    (wheel,) = cached_folder("test-wheel", pin["sha256"], fill).glob("*.whl")
    return wheel
