import email
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from pipeline.errors import BuildError
from pipeline.wheel.rewrite import Stamp, rewrite_wheel
from pipeline.wheel.rewrite_text import get_fields, set_fields, set_module_version
from tests.support.native import assert_recorded, install, make_wheel, member, output

NEW = Version("1.0+cu13.bw.20261225")


def stamped(tmp_path, files, stamp=Stamp(NEW, None, ()), **options):  # noqa: B008
    return rewrite_wheel(make_wheel(tmp_path, files, **options), tmp_path / "out", stamp, 0, 2)


def test_every_place_names_the_new_version(tmp_path):
    files = {
        "pkg/__init__.py": '__version__ = "1.0"\n',
        "pkg/_vendor/other.py": '__version__ = "1.0"\n',
        "pkg/a,b é.txt": "",
        "pkg-1.0.data/data/share/note": "kept",
        "pkg-1.0.dist-info/licenses/LICENSE": "terms",
        "pkg-1.0.dist-info/RECORD.jws": "{}",
    }
    wheel = stamped(tmp_path, files)
    assert wheel.name == f"pkg-{NEW}-py3-none-linux_x86_64.whl"
    assert zipfile.ZipFile(wheel).namelist() == [
        f"pkg-{NEW}.data/data/share/note",
        "pkg/__init__.py",
        "pkg/_vendor/other.py",
        "pkg/a,b é.txt",
        *(f"pkg-{NEW}.dist-info/{n}" for n in ("METADATA", "WHEEL", "licenses/LICENSE", "RECORD")),
    ]
    assert member(wheel, "other.py") == b'__version__ = "1.0"\n'
    assert_recorded(wheel)
    code = "import importlib.metadata as m, pkg; print(m.version('pkg'), pkg.__version__)"
    assert output(install(wheel, tmp_path / "env"), "-c", code) == f"{NEW} {NEW}"
    assert (tmp_path / "env/share/note").read_text() == "kept"


def test_a_build_tag_is_in_the_name_and_in_wheel(tmp_path):
    wheel = stamped(tmp_path, {}, Stamp(Version("1.0"), "2026122500_cu130", ()))
    assert wheel.name == "pkg-1.0-2026122500_cu130-py3-none-linux_x86_64.whl"
    assert email.message_from_bytes(member(wheel, "/WHEEL"))["Build"] == "2026122500_cu130"


def test_the_module_version_is_updated_when_the_backend_already_stamped_the_wheel(tmp_path):
    wheel = stamped(tmp_path, {"m.py": "__version__ = '1.0'"}, version=str(NEW))
    assert member(wheel, "m.py").decode() == f"__version__ = '{NEW}'"


def test_the_module_can_be_left_alone(tmp_path):
    wheel = stamped(tmp_path, {"m.py": "__version__ = '1.0'"}, Stamp(NEW, None, (), False))
    assert member(wheel, "m.py") == b"__version__ = '1.0'"


def test_a_new_extra_is_declared(tmp_path):
    stamp = Stamp(NEW, None, ("numpy", "onnx; extra == 'onnx'"))
    wheel = stamped(tmp_path, {}, stamp, metadata="Requires-Dist: numpy\n\nVersion: a story\n")
    metadata = email.message_from_bytes(member(wheel, "/METADATA"))
    assert metadata.get_all("Requires-Dist") == list(stamp.requires)
    assert metadata.get_all("Provides-Extra") == ["onnx"]
    assert metadata.get_payload() == "Version: a story\n"


def test_two_dist_infos_are_refused_and_leave_nothing(tmp_path):
    with pytest.raises(BuildError, match=r"one \.dist-info"):
        stamped(tmp_path, {"pkg-0.9.dist-info/METADATA": ""})
    assert not list((tmp_path / "out").iterdir())


@given(
    newline=st.sampled_from(["\n", "\r\n"]),
    body=st.one_of(st.none(), st.text()),
    new=st.lists(st.sampled_from(["a>=1", "b; extra == 'x'"])),
)
def test_only_the_named_field_changes(newline, body, new):
    lines = [
        "Name: é",
        "License: one",
        "        ",
        "        Requires-Dist: two",
        "requires-dist: old",
    ]
    tail = "" if body is None else newline * 2 + body
    text = (newline.join([*lines, "Summary: s"]) + tail).encode()
    assert get_fields(text, "Requires-Dist") == ["old"]
    expected = [*lines[:-1], *(f"Requires-Dist: {value}" for value in new), "Summary: s"]
    assert (
        set_fields(text, {"Requires-Dist": new})
        == (newline.join(expected) + (tail or newline)).encode()
    )


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ('__version__ = "1.0"', True),
        ("\ufeff__version__='1.0'\r\n", True),
        ('x = 1\n__version__: str = "1.0"  # a fallback\n', True),
        ("__version__ = version = '1.0'\n", True),
        ("version = __version__ = '1.0'\n", True),
        ('__version__ = "1.0" + suffix\n', False),
        ('__version__ = "11.0"\n', False),
        ('__version__ = "unknown"\n', False),
        ('class Format:\n    __version__ = "1.0"\n', False),
        ('__version__ = "1.0"\nparts = [int(n) for n in __version__.split(".")]\n', False),
    ],
)
def test_which_assignments_are_stamped(source, changes):
    expected = source.replace("1.0", str(NEW)) if changes else source
    assert set_module_version(source.encode(), Version("1.0.0+old"), NEW).decode() == expected
