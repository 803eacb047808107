"""Make the copy of a wheel that a project's own setup.py downloads.

Such a script renames the file to the plain version before pip sees it. So the copy has a label in
its name, but not inside. An index could not serve it, and lists only the wheel itself.
"""

import calendar
import shutil
import zipfile
from pathlib import Path

from pipeline.cache import scratch_folder
from pipeline.machine.resources import usable_cores
from pipeline.plan.download_names import download_name
from pipeline.plan.job import Job
from pipeline.record import WheelRecord, download_copy_path, file_sha256
from pipeline.release.manifest import DownloadCopy
from pipeline.versions import public_version
from pipeline.wheel.rewrite import Stamp, read_metadata_file, rewrite_wheel
from pipeline.wheel.rewrite_text import get_fields


def make_download_copy(job: Job, wheel: Path, record: WheelRecord) -> DownloadCopy | None:
    """Write the copy beside the wheel, if the job has a `download-label`.

    Only the version differs. The same wheel always gives the same bytes.
    """
    name = download_name(job, wheel.name)
    if name is None:
        return None
    stamp = Stamp(
        version=public_version(record.version),
        build_tag=None,
        requires=tuple(get_fields(read_metadata_file(wheel), "Requires-Dist")),
        in_modules=job.settings.repair.module_version,
    )
    with zipfile.ZipFile(wheel) as archive:
        epoch = calendar.timegm(archive.infolist()[0].date_time)
    path = download_copy_path(wheel)
    with scratch_folder("snapshots") as folder:
        shutil.move(rewrite_wheel(wheel, folder, stamp, epoch, usable_cores()), path)
    return DownloadCopy(file=name, sha256=file_sha256(path), size=path.stat().st_size)
