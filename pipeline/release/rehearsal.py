"""Write the files of a release to a plain folder, for `pipeline release --rehearse`."""

import shutil
from pathlib import Path

from pipeline.build.output_folder import create_output_folder
from pipeline.errors import ReleaseError, UsageError
from pipeline.release.stores.store import Contents, Store


def check_folder(folder: Path, store: Store) -> None:
    """Raise UsageError unless the folder can take a rehearsal. Call this before the build."""
    if store.folder and folder.resolve().is_relative_to(store.folder):
        raise UsageError(
            f"{folder} is inside {store.name}, so its files would be published",
            "give --rehearse a folder outside it",
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} already exists, and is not an empty folder",
            "delete it, or give --rehearse another folder",
        )


def write_files(contents: Contents, folder: Path) -> None:
    try:
        create_output_folder(folder)
        for asset in contents.assets:
            if isinstance(asset.body, bytes):
                (folder / asset.name).write_bytes(asset.body)
            else:
                shutil.copyfile(asset.body, folder / asset.name)
    except OSError as error:
        raise ReleaseError(
            f"cannot write the rehearsal to {folder}: {error}",
            "give --rehearse another folder, and pass --skip-build to use the same wheels",
        ) from error
