"""A small image that cibuildwheel takes for a manylinux one, made here so that none is pulled."""

import inspect
import os
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

from pipeline.cache import cache_dir, fingerprint
from pipeline.supply.packages import conda_install


def podman_variables():
    """Settings with which podman also runs inside another container."""
    # Its default limits are higher than a process there may set.
    text = (
        '[containers]\nnetns = "host"\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
    )
    path = cache_dir() / f"containers-{os.getpid()}.conf"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return {"CONTAINERS_CONF": str(path.replace(path.with_name("containers.conf")))}


def build_image(*pythons):
    """The name of a local Debian image with g++, auditwheel and those Pythons."""
    name = f"localhost/pipeline-test:{fingerprint([pythons, inspect.getsource(_fill)])}"
    env = os.environ | podman_variables()
    with FileLock(cache_dir() / "image.lock"):
        if subprocess.run(["podman", "image", "exists", name], env=env).returncode:
            with tempfile.TemporaryDirectory() as folder:
                _fill(Path(folder), pythons)
                script = 'tar -C "$1" -c . | podman import --quiet --change "$2" - "$3"'
                path = "ENV PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
                subprocess.run(["sh", "-c", script, "sh", folder, path, name], env=env, check=True)
    return name


def _fill(root, pythons):
    root.chmod(0o755)
    command = ["debootstrap", "--variant=minbase", "--include=g++,make", "bookworm", root]
    subprocess.run(command, check=True, capture_output=True)
    for archive in root.glob("var/cache/apt/archives/*.deb"):
        archive.unlink()
    for python in pythons:
        tag = f"cp{python.replace('.', '')}"
        prefix = root / "opt/python" / f"{tag}-{tag}"
        conda_install(prefix, [f"python={python}", "pip"])
        tools = ["build", *(["auditwheel", "patchelf"] if python == pythons[0] else [])]
        pip = [prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, *tools], check=True, capture_output=True)
        for tool in tools[1:]:
            (root / "usr/local/bin" / tool).symlink_to(prefix / "bin" / tool)
        if python == pythons[0]:  # cibuildwheel's own, of which it asks only that it is Python 3
            (root / "opt/python/cp39-cp39").symlink_to(prefix.name)
    # Scripts name the interpreter by the path that it was installed at.
    outer = root / root.relative_to("/")
    outer.parent.mkdir(parents=True, exist_ok=True)
    outer.symlink_to("/")
