"""Make releases in one line each, for the tests that choose and install wheels.

The wheels can be installed, and each tells its variant when imported. They hold no device code,
but their manifest entries say what the gate would say about a real wheel with those archs.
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
from pipeline.cuda.drivers import format_driver
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.cuda.toolkits import CUBIN_DRIVER, TOOLKITS, CudaVersion
from pipeline.cuda.torch import ngc_release
from pipeline.release.manifest import MANIFEST, Manifest, Release, Wheel, newest_first
from pipeline.site.write import write_site

ARCHS = "8.0;8.6;8.9;9.0;10.0;12.0+PTX"
X86, ARM, MAC = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "macosx_14_0_arm64"
_BYTES_BY_DIGEST = {}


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
    requires_torch=True,
    stamp="local",
    **changes,
):
    """Return a manifest entry. `label` goes into the file name and the module's `VARIANT`."""
    if stamp == "local":
        version = f"{version}+{label}"
        file = f"{name}-{version}-{python}-{platform}.whl"
    else:
        file = f"{name}-{version}-1_{label}-{python}-{platform}.whl"
    toolkit = CudaVersion.parse(cuda) if cuda else None
    channel = toolkit.tag if toolkit else "cpu"
    requires = tuple(requires)
    module = changes.get("project", name).replace("-", "_")
    container = ngc_release(Version(torch)) if torch else None
    if container:
        requires += (f"torch=={torch}",) if requires_torch else ()
        channel += f"ngc{container}"
        torch = f"{Version(torch).base_version}+nv{container}"
    elif torch:
        requires += (f"torch=={torch}.*",)
        channel += f"torch{torch}"

    data = _zip_wheel(name, module, version, label, f"{python}-{platform}", requires)
    digest = hashlib.sha256(data).hexdigest()
    _BYTES_BY_DIGEST[digest] = data

    if "macosx" in platform:
        flavor = "macos"
    elif cuda:
        flavor = "linux-cuda"
    else:
        flavor = "linux-cpu"
    machine = re.search(r"(x86_64|aarch64|arm64)$", X86 if platform == "any" else platform)[0]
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
    if toolkit:
        entry |= _device_code_keys(toolkit, archs)
    return Wheel(**entry | changes)


def _device_code_keys(toolkit, archs_text):
    cubin_driver = format_driver(CUBIN_DRIVER[toolkit.major])
    if not archs_text:
        return {"min_driver": cubin_driver}
    archs = Archs.parse(archs_text)
    gpus = {}
    drivers = {}
    for gpu in GPU_NAMES:
        gpus[str(gpu)] = "none"
        if any(arch.cubin_runs_on(gpu) for arch in archs.cubin):
            gpus[str(gpu)] = "native"
            drivers[str(gpu)] = cubin_driver
        elif any(arch.ptx_runs_on(gpu) for arch in archs.ptx):
            gpus[str(gpu)] = "jit"
            drivers[str(gpu)] = format_driver(TOOLKITS[toolkit].driver)
    return {
        "archs": archs_text,
        "gpus": gpus,
        "drivers": drivers,
        "min_driver": min(drivers.values(), key=Version),
        "cubin": [arch.name for arch in archs.cubin],
        "ptx": [arch.name for arch in archs.ptx],
    }


def _zip_wheel(name, module, version, label, tag, requires):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    for requirement in requires:
        metadata += f"Requires-Dist: {requirement}\n"
    for extra in re.findall(r"extra == '(.+)'", metadata):
        metadata += f"Provides-Extra: {extra}\n"
    files = {
        f"{module}/__init__.py": f"VARIANT = {label!r}\n",
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return stream.getvalue()


def wheel_bytes(entry):
    return _BYTES_BY_DIGEST[entry.sha256]


def release(date, *wheels, yanked=None, recipe="demo", **changes):
    """Return a release. If `yanked` is given, all of its wheels are yanked for that reason."""
    tag = changes.pop("tag", f"{recipe}-{date}")
    manifest = Manifest(
        recipe=recipe, recipe_sha256="0" * 64, tag=tag, date=date, wheels=wheels, **changes
    )
    names = [MANIFEST, *(entry.file for entry in wheels)]
    return Release(
        manifest=manifest,
        urls={name: quote(f"releases/{tag}/{name}") for name in names},
        yanked={} if yanked is None else {entry.file: yanked for entry in wheels},
    )


def many_releases(count, wheels=lambda version: [wheel("cpu", version=version)], **changes):
    """List one release for each day, oldest first. `wheels(version)` returns its entries."""
    days = (datetime.date(2023, 1, 1) + datetime.timedelta(number) for number in range(count))
    return [release(f"{day:%Y%m%d}", *wheels(f"1.{day:%Y%m%d}"), **changes) for day in days]


def publish(root, *releases):
    """Write a site that holds the releases, and return its folder."""
    write_site(root, newest_first(releases), root.as_uri())
    for published in releases:
        folder = root / "releases" / published.manifest.tag
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MANIFEST).write_bytes(published.manifest.encode())
        for entry in published.manifest.wheels:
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

        def end_headers(self):
            self.send_header("Cache-Control", "no-store")
            super().end_headers()

        def do_GET(self):
            reply = answer(self)
            if not reply:
                return super().do_GET()
            status, headers = reply
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            return self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
