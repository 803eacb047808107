"""Compare the gate's predictions with real launches.

    python -m benchmarks.launches write DIR     anywhere: build the libraries, and predict
    python benchmarks/launches.py run DIR       beside an H100 with driver 580: launch each one

The second step needs only Python and the driver.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# One process for each, because a failed launch can spoil the context.
_LAUNCH = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
print([library[name]() for name in sys.argv[2:]])
"""


def write(folder):
    import pipeline
    from tests.support.launches import H100
    from tests.support.wheels import pack

    folder.mkdir(parents=True, exist_ok=True)
    predictions = {}
    for name, launch in H100.items():
        library = shutil.copyfile(launch.build(), folder / f"{name}.so")
        with tempfile.TemporaryDirectory() as work:
            wheel = pack(Path(work), {"pkg/libk.so": library})
            report = pipeline.verify(wheel, gpus="H100", driver="580")
        exports = report.facts.binaries[0].exports.split()
        predictions[name] = {
            "verdict": report.gpus.get("9.0"),
            "runs": report.ok,
            "functions": sorted(each for each in exports if each.startswith("launch_")),
            "errors": launch.errors,
        }
    (folder / "predictions.json").write_text(json.dumps(predictions, indent=2))


def run(folder):
    wrong = 0
    for name, predicted in json.loads((folder / "predictions.json").read_text()).items():
        command = [sys.executable, "-c", _LAUNCH, (folder / f"{name}.so").resolve()]
        command += predicted["functions"]
        errors = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        agrees = predicted["runs"] == (not any(errors)) and errors == predicted["errors"]
        wrong += not agrees
        print(f"{name:32} {predicted['verdict']!s:8} {errors!s:12} {'' if agrees else 'WRONG'}")
    return wrong > 0


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("write", "run"):
        sys.exit(__doc__)
    sys.exit({"write": write, "run": run}[sys.argv[1]](Path(sys.argv[2])))
