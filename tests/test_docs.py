"""The docs say what the code does: their commands run, and their recipes and links hold."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from pipeline.cli.main import make_parser
from pipeline.plan.jobs import make_plan
from pipeline.recipe.load import load_recipe
from tests.support.builds import Project, write
from tests.support.command import PIPELINE, ROOT, commit_all, git

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page):
    """Each fenced block, with the words after its opening fence."""
    return re.findall(r"^```(\w.*?)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def shell(script, folder, **env):
    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    return subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env=os.environ | identity | env,
        capture_output=True,
        text=True,
    )


def test_the_reference_is_current():
    check = subprocess.run([sys.executable, ROOT / "scripts/write_reference.py", "--check"])
    assert check.returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_every_flag_and_whole_recipe_in_the_docs_is_real(tmp_path):
    commands = make_parser()._subparsers._group_actions[0].choices
    for page in PAGES:
        for name, rest in re.findall(
            r"(?m)(?:^|`|\$ )pipeline ([a-z][a-z-]*)([^`\n|#]*)", page.read_text()
        ):
            assert name in commands, f"{page.name}: pipeline {name}"
            flags = set(re.findall(r"(?<= )--[a-z-]+", rest))
            assert flags <= commands[name]._option_string_actions.keys(), f"{page.name}: {rest}"
        for kind, text in blocks(page):
            if kind == "yaml" and re.search(r"(?m)^source:", text) and "\nflavors:" in text:
                assert make_plan(load_recipe(write(tmp_path, {"r.yml": text}) / "r.yml")).jobs


def test_the_tutorial(tmp_path):
    path = f"{PIPELINE.parent}:{os.environ['PATH']}"
    try:
        for kind, text in blocks(ROOT / "docs/tutorial.md"):
            if "file=" in kind:
                write(tmp_path, {kind.partition("file=")[2]: text})
            elif kind.startswith("sh"):
                done = shell(text, tmp_path, PATH=path)
                assert done.returncode == (kind == "sh fails"), done.stdout + done.stderr
                assert kind == "sh" or "arch-missing" in done.stderr
    finally:
        Project(tmp_path, "twice").forget()


def test_the_readmes_demo_in_a_fresh_clone(tmp_path):
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / name)
    commit_all(tmp_path)
    scripts = [text for kind, text in blocks(ROOT / "README.md") if kind == "sh"]
    # The README's other command is the one that is running this test.
    assert "scripts/test" in scripts[0]
    done = shell("".join(scripts).replace("scripts/test", "true"), tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(list(tmp_path.glob("site/releases/*/saxpy-1.0+cu13.bw.*.whl"))) == 1
    assert git(tmp_path, "status", "--porcelain") == ""
