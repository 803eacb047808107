"""Pass the cache entries of each shard to the build that makes the wheels."""

import json
import shutil
from pathlib import Path

from pipeline.build.cache.folder import list_entries
from pipeline.plan.job import Job

_EXPORT_MARKER = "shard.json"


def export_shard(cache_folder: Path, since: float, job: Job, to: Path) -> None:
    """Copy the entries that were written or used after the time `since`."""
    shutil.rmtree(to, ignore_errors=True)
    to.mkdir(parents=True)
    for entry in list_entries(cache_folder):
        if entry.stat().st_mtime >= since:  # A hit updates its entry's time too.
            shutil.copyfile(entry, to / entry.name)
    # Write the marker last, so that an interrupted export is never imported.
    (to / _EXPORT_MARKER).write_text(json.dumps({"schema": 1, "job": job.id}), encoding="utf-8")


def import_shards(shards_folder: Path, job: Job, cache_folder: Path) -> int:
    """Copy the job's exports under `shards_folder` into its cache. Return how many there were."""
    quoted_job_id = f'"{job.id}"'.encode()
    markers = shards_folder.rglob(_EXPORT_MARKER)
    exports = [marker.parent for marker in markers if quoted_job_id in marker.read_bytes()]
    for export in exports:
        for entry in list_entries(export):
            target = cache_folder / entry.name[0] / entry.name[1] / entry.name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(entry, target)
    return len(exports)
