import hashlib
import json

from tests.support.builds import PURE
from tests.support.command import commit_all, git


def test_a_release_is_built_from_the_patched_source_and_records_the_patch(project):
    unusable = PURE["pyproject.toml"].rstrip(" ") + '        requires-python = "<3"\n'
    project.write({f"lib/{name}": text for name, text in PURE.items()})
    project.write({"lib/pyproject.toml": unusable, "lib/checks/stale.py": "", "lib/checks/a": ""})
    project.set_recipe("""
        source: lib
        patches: fix.patch
        python: "3.12"
        flavors: linux-cpu
        test-sources: checks
        test: test ! -e checks/stale.py && python -c "from tiny import patched"
        """)
    commit_all(project.root)
    project.edit("lib/pyproject.toml", "<3", ">=3")
    project.write({"lib/tiny/__init__.py": "patched = True\n"})
    (project.root / "lib/checks/stale.py").unlink()
    patch = git(project.root, "diff") + "\n"
    git(project.root, "checkout", ".")
    (project.root / "fix.patch").write_text(patch)
    commit_all(project.root)

    project.run("release", "-y", "--to", "site")
    (provenance,) = (project.root / "site").rglob("*.intoto.json*")
    definition = json.loads(provenance.read_text())["predicate"]["buildDefinition"]
    digests = {each["name"]: each.get("digest") for each in definition["resolvedDependencies"]}
    assert digests["patch/fix.patch"] == {"sha256": hashlib.sha256(patch.encode()).hexdigest()}
    assert not git(project.root, "status", "--porcelain", "lib")

    def has_changed():
        return json.loads(project.run("plan", "--to", "site", "--json").stdout)["changed"]

    assert not has_changed()
    project.edit("fix.patch", "True", "1")
    assert has_changed()
