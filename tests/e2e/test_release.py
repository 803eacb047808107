"""The whole way: a real build, published to a folder, installed from its index."""

import json
import subprocess
import sys

from pipeline.plan.release_date import today
from tests.support.command import pipeline
from tests.support.installers import tool

PYTHON = "{}.{}".format(*sys.version_info)


def test_built_published_installed_and_left_alone(project, tmp_path):
    project.add_saxpy()
    date = today()
    words = ("release", "--to=site", "--here", "--flavor=linux-cpu", "--python", PYTHON)
    words += ("--date", date, "-y", "--json")
    first = json.loads(project.run(*words).stdout)
    assert (first["state"], first["manifest"]["commit"]) == ("published", None)
    folder = project.root / "site/releases" / first["tag"]
    pipeline("verify", folder)
    (wheel,) = folder.glob("*.whl")
    assert f"+cpu.linux.{date}-" in wheel.name

    twine, env = tool("twine==7.0.0")
    checked = subprocess.run([*twine, "check", wheel], env=env, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    pip, env = tool("pip==25.3")
    target = tmp_path / "target"
    flags = ["--disable-pip-version-check", "--target", target, "-i", first["indexes"]["cpu"]]
    subprocess.run([*pip, "install", *flags, "saxpy"], env=env, check=True)
    subprocess.run([sys.executable, "-m", "saxpy.selftest"], cwd=target, check=True)

    assert json.loads(project.run(*words).stdout) == first | {"state": "unchanged"}
    project.write({"examples/saxpy/CHANGES": "one more file"})
    second = json.loads(project.run(*words).stdout)
    assert (second["tag"], second["manifest"]["previous"]) == (f"{first['tag']}.1", first["tag"])
