"""Single compiler commands through the launcher, without a whole build."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from pipeline.build.cache.folder import server_variables, supply_sccache
from pipeline.build.inside.compilers import wrap_compilers
from pipeline.cuda.toolkits import CudaVersion
from pipeline.supply.toolkit import supply_toolkit
from tests.support.native import QUIET


class Compilers:
    """The launcher's compilers, with the cache and without, as a build's commands meet them."""

    def __init__(self, root):
        self.source = root / "source"
        self.source.mkdir()
        self.specs = {cache: self._spec(root / f"cache-{cache}", cache) for cache in (True, False)}
        self.base = {"PATH": os.environ["PATH"], "PIPELINE_FLAVOR": "linux-cuda"}
        self.base["CUDA_HOME"] = str(supply_toolkit(CudaVersion(13, 0), QUIET).home)

    def _spec(self, scratch, cache):
        (scratch / "venv/bin").mkdir(parents=True)
        (scratch / "venv/bin/python").symlink_to(sys.executable)
        return SimpleNamespace(
            **dict.fromkeys(("nvcc_host", "selected_shard", "sccache_only", "has_remote_store")),
            **dict.fromkeys(("cubin_archs", "ptx_archs", "force_archs", "package")),
            **dict.fromkeys(("scratch", "results"), str(scratch)),
            stand_in_archs=None,
            builds_sdist=False,
            share_across_pythons=True,
            source=str(self.source),
            venv=scratch / "venv",
            cache_is_on=cache,
            sccache=str(supply_sccache(QUIET)) if cache else None,
            sccache_env=server_variables(scratch / "store", 10**9),
        )

    def run(self, command, cache=True, cwd=".", **env):
        """The object, and whether it was a hit, a miss or uncacheable."""
        spec = self.specs[cache]
        env = wrap_compilers(spec, self.base | {"SOURCE_DATE_EPOCH": "1000"} | env)
        env["SCCACHE_SERVER_UDS"] = os.environ["SCCACHE_SERVER_UDS"]
        folder = self.source / cwd
        folder.mkdir(exist_ok=True)
        subprocess.run(f"{command} -o out.o", shell=True, cwd=folder, env=env, check=True)
        return (folder / "out.o").read_bytes(), self.last_record(cache)["cache"]

    def last_record(self, cache=True):
        records = Path(self.specs[cache].results, "units.jsonl")
        return json.loads(records.read_text().splitlines()[-1])

    def change(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.source, check=True)
