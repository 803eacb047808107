"""A damaged document or a bad path gives a message, and never a crash."""

import json
import random
import shutil
import signal

import pytest

from pipeline.cli.main import main
from tests.support.command import pipeline
from tests.support.releases import DATE, make_project

BAD_VALUES = ("x", "", 5, -1, None, {}, [], ["x"], {"x": 5}, "../x", "http://[", "a\0b")
OLD, NEW = f"demo-{DATE}", f"demo-{DATE}.1"
RECIPE = "matrix/demo.yml"
RELEASE = ("release", RECIPE, "--to", "site", "--skip-build", "-y")
INSTALL = ("install", "my-lib", "--from", "site", "--dry-run")
COMMANDS = {
    "dist/demo/linux-cuda*/*.build.json": [RELEASE],
    "site/releases.json": [INSTALL, ("index", RECIPE, "--from", "site")],
    f"site/releases/{NEW}/manifest.json": [
        RELEASE,
        ("verify", "site"),
        ("diff", OLD, NEW, "--from", "site"),
        ("index", RECIPE, "--from", "site"),
    ],
}


def places(value, way=()):
    """The way to each value of a document. A long list or table counts by its first entries."""
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        is_table = isinstance(value, list) or any("." in key for key in keys)
        for key in keys[:1] if is_table else keys:
            yield (*way, key)
            yield from places(value[key], (*way, key))


def with_value(text, way, value):
    document = inner = json.loads(text)
    for key in way[:-1]:
        inner = inner[key]
    inner[way[-1]] = value
    return json.dumps(document)


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = make_project(tmp_path / "project", git=False)
    for build in (0, 1):
        made.build(build=build)
        made.publish()
    made.build(build=2)
    shutil.copytree(made.site, tmp_path / "sound")
    monkeypatch.chdir(made.root)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return made


@pytest.mark.parametrize("tries", [1, pytest.param(len(BAD_VALUES), marks=pytest.mark.slow)])
@pytest.mark.parametrize("pattern", COMMANDS)
def test_any_value_of_a_stored_document_may_be_wrong(project, tmp_path, capsys, pattern, tries):
    (path,) = project.root.glob(pattern)
    sound, choose, crashes, refusals = path.read_text(), random.Random(1), [], 0
    for way in places(json.loads(sound)):
        for value in choose.sample(BAD_VALUES, tries):
            for command in COMMANDS[pattern]:
                shutil.rmtree(project.site)
                shutil.copytree(tmp_path / "sound", project.site)
                path.write_text(with_value(sound, way, value))
                refusals += main(command) != 0
                if "unexpectedly" in (said := capsys.readouterr().err):
                    crashes.append((way, value, command[0], said.partition("unexpectedly")[2][:90]))
    assert crashes == []
    assert refusals > 20


@pytest.mark.parametrize(
    ("pattern", "way", "value", "words"),
    [
        ("dist/demo/linux-cuda*/*.build.json", ["version"], "x", "version: Invalid version"),
        ("dist/demo/linux-cuda*/*.build.json", ["gate", "gpus"], 5, "gate: gpus"),
        ("site/releases.json", ["releases", 0, "urls"], {}, "has no address"),
    ],
)
def test_the_message_names_the_file_and_the_value(project, pattern, way, value, words):
    (path,) = project.root.glob(pattern)
    path.write_text(with_value(path.read_text(), way, value))
    said = pipeline(*COMMANDS[pattern][0], code=2).stderr
    assert path.name in said
    assert words in said


def test_a_damaged_catalog_is_mended_by_the_next_release(project):
    catalog = project.site / "releases.json"
    catalog.write_text(with_value(catalog.read_text(), ["releases", 0, "urls"], {}))
    pipeline(*RELEASE)
    pipeline(*INSTALL)


def test_a_home_folder_that_does_not_exist(project):
    for words in (("plan", RECIPE, "--to"), ("index", RECIPE, "--from"), INSTALL[:3]):
        assert "no home folder ~nobodyx" in pipeline(*words, "~nobodyx/x", code=2).stderr
    project.configure(source="~nobodyx/x")
    assert "no home folder ~nobodyx" in pipeline("plan", RECIPE, code=2).stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('source: "a\\0b"\n', "demo.yml:1: a value holds a NUL"),
        ('source: src\nenv: {A: "\\ud800"}\n', "demo.yml:2: a value holds"),
        ("source: a\0b\n", "is not text"),
        ("%YAML 1.3\n---\nsource: src\n", "%YAML"),
    ],
)
def test_a_recipe_that_is_no_text_or_no_known_yaml(project, text, words):
    project.recipe.write_text(f"{text}flavors: linux-cpu\n")
    assert words in pipeline("plan", RECIPE, code=2).stderr
