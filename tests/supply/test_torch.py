"""A local web server with tiny packages replaces PyTorch's index in these tests."""

import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pipeline.errors import BuildError, UsageError
from pipeline.plan.axes import PythonVersion
from pipeline.supply import installed_torch
from pipeline.supply.installed_torch import inspect_torch, supply_installed_torch
from pipeline.supply.packages import run_uv
from pipeline.supply.torch import supply_torch, torch_index
from tests.support.builds import write
from tests.support.native import QUIET, job_for

PYTORCH = "https://download.pytorch.org/whl"


def publish(index, name, version, files, python="py3", requires=""):
    stem = f"{name.replace('-', '_')}-{version}"
    path = index / name / f"{stem}-{python}-none-any.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        info = {"METADATA": metadata, "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}
        files = files | {
            f"{stem}.dist-info/{n}": text for n, text in (info | {"RECORD": ""}).items()
        }
        for member, text in files.items():
            wheel.writestr(member, text)


def publish_torch(index, version, cuda, python="py3"):
    files = {
        "torch/__init__.py": f"raise SystemExit('{python}')",
        "torch/include/torch/all.h": "#pragma once",
        "torch/version.py": f"__version__ = {version!r}\ncuda: object = {cuda!r}\n",
    }
    publish(index, "torch", version, files, python, "Requires-Dist: nvidia-cudnn-cu13==9.15.0\n")
    cudnn = {"nvidia/cudnn/include/cudnn.h": "", "nvidia/cudnn/lib/libcudnn.so.9": ""}
    publish(index, "nvidia-cudnn-cu13", "9.15.0", cudnn)


@pytest.fixture
def index(tmp_path, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "whl")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PIPELINE_TORCH_INDEX", url)
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{url}/pypi")
        monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))
        yield tmp_path / "whl"
        server.shutdown()


@pytest.mark.parametrize(
    ("flavor", "keys", "expected"),
    [
        ("linux-cuda", {"torch": "2.11", "cuda": "13.0"}, None),
        ("linux-cuda", {"torch": "2.11", "cuda": "13.0", "machine": "aarch64"}, None),
        ("linux-cuda", {"torch": "2.10", "cuda": "12.8"}, None),
        ("linux-cuda", {"torch": "2.10", "cuda": "12.8", "machine": "aarch64"}, f"{PYTORCH}/cu128"),
        ("linux-cuda", {"torch": "2.10", "cuda": "13.0"}, f"{PYTORCH}/cu130"),
        ("linux-cuda", {"torch": "2.40", "cuda": "13.2"}, f"{PYTORCH}/cu132"),
        ("linux-cpu", {"torch": "2.11"}, f"{PYTORCH}/cpu"),
        ("linux-cpu", {"torch": "2.10", "machine": "aarch64"}, None),
        ("macos", {"torch": "2.11"}, None),
    ],
)
def test_pypi_serves_only_where_its_default_build_matches(monkeypatch, flavor, keys, expected):
    monkeypatch.delenv("PIPELINE_TORCH_INDEX", raising=False)
    assert torch_index(job_for(flavor, **keys)) == expected


def test_each_python_gets_its_torch_and_all_get_the_same_headers(index):
    for python in ("cp310", "cp312"):
        for version in ("2.10.0", "2.10.1", "2.11.0"):
            publish_torch(index / "cu130", f"{version}+cu130", "13.0", python)
    publish_torch(index / "pypi", "2.10.2", "12.8")
    job = job_for("linux-cuda", torch="2.10")
    old, new = (
        supply_torch(job, python, None, QUIET) for python in (PythonVersion(10), PythonVersion(12))
    )

    assert old.packages == {"nvidia-cudnn-cu13": "9.15.0", "torch": "2.10.1+cu130"}
    assert "cp310" in (old.site_packages[0] / "torch/__init__.py").read_text()
    assert "cp312" in (new.site_packages[0] / "torch/__init__.py").read_text()
    assert old.paths == new.paths
    headers = [supply.site_packages[0] / "torch/include/torch/all.h" for supply in (old, new)]
    assert headers[0].stat().st_mtime == headers[1].stat().st_mtime
    assert (new.paths["CPLUS_INCLUDE_PATH"][0] / "cudnn.h").is_file()
    exact = supply_torch(job_for("linux-cuda", torch="2.10.0"), PythonVersion(12), None, QUIET)
    assert exact.packages["torch"] == "2.10.0+cu130"


def test_the_bytecode_that_a_setup_py_needs_is_saved_with_torch(index):
    files = {"torch/version.py": "__version__ = '2.10.0+cu130'\ncuda = '13.0'\n"}
    for module in ("__init__", "utils/cpp_extension", "unused"):
        files[f"torch/{module}.py"] = ""
    publish(index / "cu130", "torch", "2.10.0+cu130", files)
    python = PythonVersion(sys.version_info.minor)
    supply = supply_torch(job_for("linux-cuda", torch="2.10"), python, Path(sys.executable), QUIET)
    saved = {path.name.split(".")[0] for path in supply.site_packages[0].rglob("*.pyc")}
    assert saved == {"__init__", "cpp_extension"}


def test_pypis_build_for_another_cuda_is_never_taken_instead(index):
    publish_torch(index / "pypi", "2.10.0", "12.8")
    with pytest.raises(BuildError, match=r"built for CUDA 12\.8, and \S+ is for CUDA 13\.0"):
        supply_torch(job_for("linux-cuda", torch="2.10"), PythonVersion(12), None, QUIET)


def installed(python, cuda="13.0"):
    job = job_for("linux-cuda", torch="installed", cuda=cuda)
    return supply_installed_torch(job, inspect_torch([python], "it"), Path("/toolkit"), QUIET)


@pytest.fixture
def downloads(monkeypatch):
    """The libraries that were fetched for their headers. The real ones are over a gigabyte."""
    names = []

    def download(job, libraries):
        names.extend(libraries)
        return Path("/fetched")

    monkeypatch.setattr(installed_torch, "download_cuda_libs", download)
    return names


def test_an_installed_torch_is_used_and_left_unchanged(index, tmp_path, downloads):
    python = tmp_path / "env/bin/python"
    run_uv("venv", "--python", sys.executable, tmp_path / "env")
    with pytest.raises(UsageError, match="has no torch"):
        installed(python)
    publish_torch(index / "pypi", "2.8.0a0+34c6371d24.nv25.8", "13.0")
    run_uv("pip", "install", "--python", python, "torch")
    before = sorted((tmp_path / "env").rglob("*"))

    assert str(inspect_torch([python], "it").release) == "2.8.0+nv25.08"
    supply = installed(python)
    assert (supply.site_packages[0] / "torch").is_relative_to(tmp_path / "env")
    assert any((folder / "cudnn.h").is_file() for folder in supply.paths["CPLUS_INCLUDE_PATH"])
    assert sorted((tmp_path / "env").rglob("*")) == before
    with pytest.raises(BuildError, match=r"built for CUDA 13\.0") as raised:
        installed(python, cuda="12.8")
    assert raised.value.fix == "set the recipe's cuda to 13.0"


def test_each_header_that_torch_needs_is_found_or_fetched(index, tmp_path, downloads, monkeypatch):
    run_uv("venv", "--python", sys.executable, tmp_path / "env")
    # No toolkit on this machine has this version.
    files = ["include/cusparse.h", "lib/libcudart.so.19"]
    write(tmp_path / "env/targets/sbsa-linux", dict.fromkeys(files, ""))
    files = ["include/cusolverDn.h", "lib/libcudart.so.12"]
    write(tmp_path / "other/targets/sbsa-linux", dict.fromkeys(files, ""))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "other"))
    version = "__version__ = '2.30.0'; cuda = '19.0'"
    files = {"torch/__init__.py": "", "torch/version.py": version}
    files["nvidia/cublas/include/cublas_v2.h"] = ""
    write(next(tmp_path.glob("env/lib/*/site-packages")), files)

    includes = installed(tmp_path / "env/bin/python", cuda="19.0").paths["CPLUS_INCLUDE_PATH"]
    toolkit, from_pip, *others = includes
    assert toolkit == Path("/toolkit/include")
    assert (from_pip / "cublas_v2.h").exists()
    assert others == [tmp_path / "env/targets/sbsa-linux/include", Path("/fetched/prefix/include")]
    assert downloads == ["cusolver"]
