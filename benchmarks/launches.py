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
names = ("launch_attention_fwd", "launch_marlin_gemm")
print([library[name]() for name in names if hasattr(library, name)])
"""


def write(folder):
    import pipeline
    from tests.support.kernels import H100
    from tests.support.wheels import pack

    folder.mkdir(parents=True, exist_ok=True)
    predictions = {}
    for name, launch in H100.items():
        library = shutil.copyfile(launch.build(), folder / f"{name}.so")
        with tempfile.TemporaryDirectory() as work:
            wheel = pack(Path(work), {"pkg/libk.so": library})
            report = pipeline.verify(wheel, gpus="H100", driver="580")
        predictions[name] = {"verdict": report.gpus.get("9.0"), "runs": report.ok}
    (folder / "predictions.json").write_text(json.dumps(predictions, indent=2))


def run(folder):
    wrong = 0
    for name, predicted in json.loads((folder / "predictions.json").read_text()).items():
        command = [sys.executable, "-c", _LAUNCH, (folder / f"{name}.so").resolve()]
        errors = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        agrees = predicted["runs"] == (not any(errors))
        wrong += not agrees
        print(f"{name:28} {predicted['verdict']!s:8} {errors!s:12} {'' if agrees else 'WRONG'}")
    return wrong > 0


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("write", "run"):
        sys.exit(__doc__)
    sys.exit({"write": write, "run": run}[sys.argv[1]](Path(sys.argv[2])))
