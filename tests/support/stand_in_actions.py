"""What GitHub's actions do, done with folders: the script behind each action that act runs.

$STAND_IN_STATE plays GitHub's storage, and $STAND_IN_REPOSITORY the repository. One machine plays
every runner, so a checkout also wipes what the recipe's last job left in the cache.
"""

import os
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import quote

INPUTS = {
    "actions/attest": ["subject-checksums"],
    "actions/cache/restore": ["path", "key", "restore-keys"],
    "actions/cache/save": ["path", "key"],
    "actions/checkout": ["ref", "fetch-depth", "submodules", "persist-credentials"],
    "actions/deploy-pages": ["artifact_name"],
    "actions/download-artifact": ["name", "pattern", "path", "merge-multiple"],
    "actions/upload-artifact": [
        *("name", "path", "if-no-files-found", "compression-level", "overwrite", "retention-days")
    ],
    "actions/upload-pages-artifact": ["name", "path"],
    "astral-sh/setup-uv": ["version", "enable-cache"],
    "pypa/gh-action-pypi-publish": ["packages-dir", "repository-url", "skip-existing"],
}
"""Of each action's real inputs, those that workflows may use."""
OUTPUTS = ("bundle-path", "cache-primary-key", "page_url")


def state(*parts):
    return Path(os.environ["STAND_IN_STATE"], *parts)


def copy(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)


def tell(variable, line):
    with Path(os.environ[variable]).open("a") as stream:
        print(line, file=stream)


def own_cache(path):
    """Other tests use the same cache folder, under other recipes' names."""
    return Path(path).expanduser() / os.environ["GITHUB_WORKFLOW"]


def checkout(inputs):
    for area in ("compile", "wheels", "work"):
        shutil.rmtree(own_cache(f"~/.cache/cuda-wheel-pipeline/{area}"), ignore_errors=True)
    subprocess.run(["git", "clone", "-q", os.environ["STAND_IN_REPOSITORY"], "."], check=True)
    subprocess.run(["git", "checkout", "-q", inputs["ref"] or os.environ["GITHUB_SHA"]], check=True)


def setup_uv(inputs):
    tell("GITHUB_PATH", state("uv"))


def upload_artifact(inputs):
    # The artifact keeps the folders from the first wildcard on.
    root, wildcard, rest = inputs["path"].partition("/*")
    pattern = f"*{rest}" if wildcard else "**/*"
    files = [path for path in Path(root).glob(pattern) if path.is_file()]
    if not files and inputs["if-no-files-found"] == "error":
        sys.exit(f"No files were found with the provided path: {inputs['path']}")
    for path in files:
        target = state("artifacts", inputs["name"], path.relative_to(root))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def download_artifact(inputs):
    if inputs["name"]:
        return copy(state("artifacts", inputs["name"]), inputs["path"])
    for folder in state("artifacts").glob("*"):
        if fnmatch(folder.name, inputs["pattern"]):
            copy(folder, Path(inputs["path"], "" if inputs["merge-multiple"] else folder.name))
    return None


def restore(inputs):
    tell("GITHUB_OUTPUT", f"cache-primary-key={inputs['key']}")
    for folder in state("caches").glob(quote(inputs["restore-keys"], safe="") + "*"):
        copy(folder, own_cache(inputs["path"]))


def save(inputs):
    if own_cache(inputs["path"]).exists():
        copy(own_cache(inputs["path"]), state("caches", quote(inputs["key"], safe="")))


def attest(inputs):
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.support import releases

    bundle = Path(os.environ["RUNNER_TEMP"], "attestation.json")
    releases.attest(Path(inputs["subject-checksums"]), bundle)
    tell("GITHUB_OUTPUT", f"bundle-path={bundle}")


def deploy_pages(inputs):
    copy(state("artifacts", inputs["artifact_name"]), state("pages"))
    tell("GITHUB_OUTPUT", f"page_url={os.environ['STAND_IN_SITE']}")


def gh_action_pypi_publish(inputs):
    copy(inputs["packages-dir"], state("pypi"))
    print("uploaded", *sorted(path.name for path in Path(inputs["packages-dir"]).iterdir()))


upload_pages_artifact = upload_artifact

if __name__ == "__main__":
    action = sys.argv[1]
    given = {name: os.environ[f"STAND_IN_{number}"] for number, name in enumerate(INPUTS[action])}
    globals()[action.rpartition("/")[2].replace("-", "_")](given)
