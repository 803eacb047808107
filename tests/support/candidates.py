"""Releases described in a line each, for the tests of choosing a wheel.

The wheels install, and say which variant they are. They hold no device code: their manifest
says what the gate says of a wheel that is built for those archs.
"""

import datetime
import hashlib
import io
import re
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote

from packaging.version import Version

from pipeline.cuda.arch import Archs
from pipeline.cuda.drivers import spell_driver
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.cuda.toolkits import CUBIN_DRIVER, TOOLKITS, CudaVersion
from pipeline.release.manifest import MANIFEST, Manifest, Release, Wheel, newest_first
from pipeline.site.write import write_site

ARCHS = "8.0;8.6;8.9;9.0;10.0;12.0+PTX"
X86, ARM, MAC = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "macosx_14_0_arm64"
_BYTES = {}


def wheel(
    label,
    cuda=None,
    archs=ARCHS,
    *,
    name="saxpy",
    version="1.0",
    python="py3-none",
    platform=X86,
    torch=None,
    requires=(),
    stamp="local",
    **changes,
):
    """A manifest's entry. `label` tells the variants apart, by name and when imported."""
    version, build = (f"{version}+{label}", "") if stamp == "local" else (version, f"-1_{label}")
    file = f"{name}-{version}{build}-{python}-{platform}.whl"
    requires = (*requires, *([f"torch=={torch}.*"] if torch else []))
    data = _zip(name, version, label, f"{python}-{platform}", requires)
    digest = hashlib.sha256(data).hexdigest()
    _BYTES[digest] = data
    toolkit = cuda and CudaVersion.parse(cuda)
    flavor = "macos" if "macosx" in platform else "linux-cuda" if cuda else "linux-cpu"
    channel = (toolkit.tag if cuda else "cpu") + (f"torch{torch}" if torch else "")
    machine = next(each for each in ("x86_64", "aarch64", "arm64") if platform.endswith(each))
    entry = {
        "file": file,
        "sha256": digest,
        "size": len(data),
        "distribution": name.replace("_", "-"),
        "version": version,
        "job": f"{flavor}-{machine}-{channel}",
        "flavor": flavor,
        "machine": machine,
        "channel": channel,
        "cuda": cuda,
        "torch": torch,
        "requires": requires,
        "metadata_sha256": digest,
    }
    return Wheel(**entry | (_device_code(toolkit, archs) if cuda else {}) | changes)


def _device_code(toolkit, spelling):
    floor = CUBIN_DRIVER[toolkit.major]
    if not spelling:
        return {"min_driver": spell_driver(floor)}
    archs, gpus, drivers = Archs.parse(spelling), {}, {}
    for gpu in GPU_NAMES:
        gpus[str(gpu)] = "none"
        if any(arch.cubin_runs_on(gpu) for arch in archs.cubin):
            gpus[str(gpu)], drivers[str(gpu)] = "native", spell_driver(floor)
        elif any(arch.ptx_runs_on(gpu) for arch in archs.ptx):
            gpus[str(gpu)], drivers[str(gpu)] = "jit", spell_driver(TOOLKITS[toolkit].driver)
    return {
        "archs": spelling,
        "gpus": gpus,
        "drivers": drivers,
        "min_driver": min(drivers.values(), key=Version),
        "cubin": [arch.name for arch in archs.cubin],
        "ptx": [arch.name for arch in archs.ptx],
    }


def _zip(name, version, label, tag, requires):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    needs += "".join(f"Provides-Extra: {each}\n" for each in re.findall(r"extra == '(.+)'", needs))
    files = {
        f"{name}/__init__.py": f"VARIANT = {label!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return stream.getvalue()


def wheel_bytes(entry):
    return _BYTES[entry.sha256]


def release(date, *wheels, yanked=None, recipe="demo", **changes):
    """`yanked` is the reason for which all of it was."""
    tag = changes.pop("tag", f"{recipe}-{date}")
    manifest = Manifest(
        recipe=recipe, recipe_sha256="0" * 64, tag=tag, date=date, wheels=wheels, **changes
    )
    names = [MANIFEST, *(each.file for each in wheels)]
    return Release(
        manifest=manifest,
        urls={name: quote(f"releases/{tag}/{name}") for name in names},
        yanked={} if yanked is None else {each.file: yanked for each in wheels},
    )


def many_releases(count, wheels=lambda version: [wheel("cpu", version=version)], **changes):
    """One for each day, oldest first. `wheels` gives the entries of a version."""
    days = (datetime.date(2023, 1, 1) + datetime.timedelta(number) for number in range(count))
    return [release(f"{day:%Y%m%d}", *wheels(f"1.{day:%Y%m%d}"), **changes) for day in days]


def publish(root, *releases):
    """Write a site that holds the releases, and return it."""
    write_site(root, newest_first(releases), root.as_uri())
    for each in releases:
        folder = root / "releases" / each.manifest.tag
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MANIFEST).write_bytes(each.manifest.encode())
        for entry in each.manifest.wheels:
            (folder / entry.file).write_bytes(wheel_bytes(entry))
    return root


@contextmanager
def serving(root, answer=lambda request: None):
    """Serve a folder on loopback, and yield its URL.

    `answer(request)` may return a status and headers to send in place of the file.
    """

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            if not (reply := answer(self)):
                return super().do_GET()
            self.send_response(reply[0])
            for header in reply[1].items():
                self.send_header(*header)
            return self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
