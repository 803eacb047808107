"""Use a wheel's debug symbols as a user does, with binutils."""

import re
import subprocess
import zipfile

from pipeline.record import symbols_path


def site_packages(python):
    (folder,) = python.parent.parent.glob("lib/python*/site-packages")
    return folder


def unpack_symbols(wheel, folder):
    with zipfile.ZipFile(symbols_path(wheel)) as archive:
        archive.extractall(folder)


def source_line(binary, function):
    """Return `file:line` for the address of a function that the binary exports."""
    exported = subprocess.check_output(["nm", "-D", binary], text=True)
    address = re.search(rf"^(\w+) T {function}$", exported, re.MULTILINE)[1]
    place = subprocess.check_output(["addr2line", "-s", "-e", binary, address], text=True)
    return place.split()[0]
