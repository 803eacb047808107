"""Package indexes in a folder, with imitations of torch that are large enough to build against."""

import tarfile
import zipfile


def add_wheel(index, name, version, files=(), tag="py3-none-any", requires=""):
    stem = f"{name.replace('-', '_')}-{version}"
    path = index / name / f"{stem}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    info = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in dict(files).items():
            wheel.writestr(member, text)
        for member, text in info.items():
            wheel.writestr(f"{stem}.dist-info/{member}", text)
    _write_page(path.parent)
    return path


def add_torch(index, version, pythons=("311", "312"), machine="x86_64"):
    """The local part of `version` tells the CUDA version, as on PyTorch's index."""
    local = version.partition("+")[2]
    cuda = f"{local[2:4]}.{local[4:]}" if local.startswith("cu") else None
    files = {
        "torch/__init__.py": "from torch.version import __version__\n",
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n",
    }
    platform = "macosx_11_0_arm64" if machine == "arm64" else f"manylinux_2_28_{machine}"
    for python in pythons:
        abi = "none" if machine == "arm64" else f"cp{python}"
        add_wheel(index, "torch", version, files, f"cp{python.rstrip('t')}-{abi}-{platform}")


def add_sdist(index, name, version, folder):
    path = index / name / f"{name}-{version}.tar.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, f"{name}-{version}")
    _write_page(path.parent)


def _write_page(folder):
    names = sorted(path.name for path in folder.iterdir() if path.name != "index.html")
    (folder / "index.html").write_text("".join(f'<a href="{n}">{n}</a>\n' for n in names))
