"""The compile cache is never wrong: whatever changes the code changes the library."""

import ctypes
import os
import shutil
import socket
import subprocess
import zipfile

import pytest

from pipeline.cache import cache_dir
from tests.support.builds import PURE
from tests.support.tools import conda_tool

KERNEL = """
    #include "scale.h"
    __global__ void scale(float* x) {
    #if __CUDA_ARCH__ == 900
        *x *= 1.5f;
    #endif
        *x *= SCALE * FLAG;
    }
    #ifndef __CUDA_ARCH__
    extern "C" int on_host() { return 1; }
    #endif
    """
HOOK = """
    #!/bin/sh -e
    for file in *.cu; do
        $WRAPPER nvcc $PIPELINE_GENCODE -DFLAG=$FLAG -Xcompiler -fPIC \\
            -c $file -o $PIPELINE_BUILD_DIR/$file.o
    done
    c++ -shared -s $PIPELINE_BUILD_DIR/*.o -lcudart_static -lrt -ldl -lpthread -o tiny/lib.so
    """
RECIPE = """
    source: .
    python: 3.11
    before-build: ./hook
    env: {FLAG: 2}
    flavors: {linux-cuda: {cuda: 13.0, archs: 80 90}}
    """


@pytest.fixture
def kernels(project):
    project.write(PURE | {"a.cu": KERNEL, "scale.h": "#define SCALE 3\n", "hook": HOOK})
    project.set_recipe(RECIPE)
    return project


def library(project, *flags, **how):
    job = project.build(*flags, **how)
    with zipfile.ZipFile(project.root / job["wheels"][0]["path"]) as wheel:
        return wheel.read("tiny/lib.so"), job["compile"]["kernels_compiled"]


@pytest.mark.slow
def test_every_kind_of_change_reaches_the_library(kernels, tmp_path):
    cold, compiled = library(kernels)
    assert compiled > 0
    kernels.write({"notes.txt": "no input of the compiler's"})
    assert library(kernels) == (cold, 0)

    seen = {cold}
    for name, old, new in [
        ("a.cu", "1.5f", "2.5f"),
        ("a.cu", "return 1", "return 7"),
        ("scale.h", "3", "5"),
        (kernels.recipe, "FLAG: 2", "FLAG: 4"),
        (kernels.recipe, "13.0", "12.8"),
    ]:
        kernels.edit(name, old, new)
        cached, _ = library(kernels)
        assert cached not in seen, f"{old} -> {new} changed nothing"
        seen.add(cached)
    assert library(kernels, "--no-cache")[0] == cached
    (tmp_path / "lib.so").write_bytes(cached)
    assert ctypes.CDLL(str(tmp_path / "lib.so")).on_host() == 7


def test_a_variable_of_the_users_is_an_input_and_the_cache_keeps_to_its_size(kernels):
    kernels.edit(kernels.recipe, "env: {FLAG: 2}", "cache-size: 50kB")
    assert library(kernels, env={"FLAG": "2"})[0] != library(kernels, env={"FLAG": "4"})[0]
    store = cache_dir() / "compile" / kernels.name
    assert 0 < sum(path.stat().st_size for path in store.rglob("*") if path.is_file()) <= 50_000


@pytest.mark.parametrize("cuda", ["13.0", pytest.param("13.4", marks=pytest.mark.slow)])
def test_a_remote_store_serves_another_machine_and_its_password_stays_with_sccache(kernels, cuda):
    kernels.edit(kernels.recipe, "cuda: 13.0", f"cuda: {cuda}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    flags = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", "open-sesame"]
    env = {
        "SCCACHE_REDIS_ENDPOINT": f"redis://127.0.0.1:{port}",
        "SCCACHE_REDIS_PASSWORD": "open-sesame",
    }
    kernels.edit("hook", "c++ -shared", "env > tiny/env.txt\nc++ -shared")
    with subprocess.Popen([conda_tool("redis-server") / "redis-server", *flags]) as server:
        try:
            cold, _ = library(kernels, env=env)
            kernels.forget()
            assert library(kernels, env=env) == (cold, 0)
        finally:
            server.terminate()
    assert b"open-sesame" not in kernels.member("tiny/env.txt")


@pytest.mark.slow
def test_another_torch_changes_the_library(kernels):
    include = "$(python -c 'import torch; print(torch.__path__[0])')/include/torch/csrc/api/include"
    kernels.edit("hook", "-DFLAG=$FLAG", f"-I{include} -I{include}/../../../.. -DFLAG=1")
    kernels.write({"scale.h": "#include <torch/version.h>\n#define SCALE TORCH_VERSION_MINOR\n"})
    kernels.edit(kernels.recipe, "cuda: 13.0", "cuda: 13.0, torch: 2.11")
    first = kernels.build()
    before = kernels.member("tiny/lib.so")
    # A job has a cache of its own. Even if the two shared one, it would not be wrong.
    store = cache_dir() / "compile" / kernels.name / first["id"]
    store.rename(store.with_name(first["id"].replace("2.11", "2.12")))
    kernels.edit(kernels.recipe, "2.11", "2.12")
    after, compiled = library(kernels)
    assert after != before
    assert compiled > 0


def test_shards_give_the_cold_library_and_a_lost_one_costs_only_time(kernels):
    kernels.write({"b.cu": "__global__ void other(int* x) { *x = 1; }\n"})
    cold, _ = library(kernels, "--no-cache")
    shares = []
    for shard in ("1/2", "2/2"):
        job = kernels.build("--shard", shard, "--out", "handed")
        assert job["wheels"] == []
        shares.append([unit["name"] for unit in job["compile"]["slowest"]])
        kernels.forget()
    assert shares == [["a.cu"], ["b.cu"]]
    assert library(kernels, "--from-shards", "handed") == (cold, 0)

    kernels.forget()
    shutil.rmtree(next(kernels.root.glob("handed/shards/*/2")))
    relinked, compiled = library(kernels, "--from-shards", "handed")
    assert relinked == cold
    assert compiled > 0


def test_a_killed_job_keeps_what_it_compiled(kernels):
    kernels.edit("hook", "c++ -shared", '[ -z "$DIE" ] || kill -9 0\nc++ -shared')
    kernels.run("build", env={"DIE": "1"}, code=1)
    assert library(kernels)[1] == 0


def test_ccache_around_nvcc_is_switched_off_with_a_warning(kernels, tmp_path):
    for name in ("cc", "c++", "gcc", "g++"):  # as distributions put them first on PATH
        (tmp_path / name).symlink_to(conda_tool("ccache") / "ccache")
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}:{conda_tool('ccache')}",
        "WRAPPER": "ccache",
        "CCACHE_DIR": str(tmp_path / "ccache"),
    }
    assert "wraps nvcc in ccache" in kernels.run("build", env=env).stderr
    before = kernels.member("tiny/lib.so")
    kernels.edit("a.cu", "1.5f", "2.5f")
    assert library(kernels, env=env)[0] != before


@pytest.mark.parametrize("flavor", ["cuda: 13.3, archs: 80 90", "cuda: 12.8, archs: compute_90"])
def test_other_toolkits_are_cached_too(kernels, flavor):
    kernels.edit(kernels.recipe, "cuda: 13.0, archs: 80 90", flavor)
    cold, _ = library(kernels)
    kernels.write({"notes.txt": ""})
    assert library(kernels) == (cold, 0)
