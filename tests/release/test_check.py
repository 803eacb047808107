"""Provenance, SBOMs and signatures, by our own check and by other people's tools."""

import json
import random
import subprocess

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from pipeline.errors import ReleaseError, UsageError
from pipeline.record import file_sha256
from pipeline.release.check import check_release
from pipeline.release.manifest import ATTESTATION, PROVENANCE, SIGNATURE, SUMS, sums_text
from pipeline.release.signing import load_private_key
from tests.support.command import git, pipeline
from tests.support.github import GitHub
from tests.support.releases import (
    DATE,
    attest,
    edit_record,
    make_keys,
    make_project,
    store_of,
)
from tests.support.tools import conda_tool

TAG = f"demo-{DATE}"


@pytest.fixture
def project(tmp_path):
    project = make_project(tmp_path / "project")
    project.wheel, _ = project.build()
    project.folder = project.site / "releases" / TAG
    return project


def rewrite_sums(folder):
    files = (path for path in folder.iterdir() if path.name != SUMS)
    (folder / SUMS).write_bytes(sums_text({path.name: file_sha256(path) for path in files}))


@pytest.mark.parametrize("signed", [False, True])
def test_one_changed_byte_or_one_missing_file_fails(project, tmp_path, signed):
    private, public = make_keys(tmp_path) if signed else (None, None)
    project.publish(key=private)
    assert check_release(project.folder, public).signature == ("verified" if signed else "none")
    chance = random.Random(0)
    for path in sorted(project.folder.iterdir()):
        data = path.read_bytes()
        places = range(0, len(data), 7 if path.name == SUMS else len(data) // 8)
        for place in (*places, len(data) - 1):
            changed = bytearray(data)
            changed[place] ^= chance.randrange(1, 256)
            path.write_bytes(changed)
            assert not check_release(project.folder, public).ok, (path.name, place)
        path.unlink()
        assert not check_release(project.folder, public).ok
        path.write_bytes(data)
    assert check_release(project.folder, public).ok


def test_a_wheel_swapped_or_added_with_new_sums_fails(project):
    project.publish()
    for name in (project.wheel.name, "extra-1-py3-none-any.whl"):
        (project.folder / name).write_bytes(b"other")
        rewrite_sums(project.folder)
        assert name in [finding.path for finding in check_release(project.folder).findings]


def test_verify_trusts_only_the_key_that_it_is_given(project, tmp_path, tmp_path_factory):
    private, public = make_keys(tmp_path)
    _, strangers = make_keys(tmp_path_factory.mktemp("stranger"))
    project.release("--key", private)
    assert "signed with the given key" in pipeline("verify", project.folder, "--key", public).stdout
    assert "does not hold" in pipeline("verify", project.folder, "--key", strangers, code=1).stdout
    unchecked = check_release(project.folder)
    assert (unchecked.ok, unchecked.signature) == (True, "unchecked")
    (project.folder / SIGNATURE).unlink()
    rewrite_sums(project.folder)
    assert not check_release(project.folder).ok


def test_cosign_verifies_the_provenance(project, tmp_path):
    private, public = make_keys(tmp_path)
    project.publish(key=private)
    root = tmp_path / "root.json"
    root.write_text('{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}')
    wheel = project.folder / project.wheel.name
    command = [conda_tool("cosign=3") / "cosign", "verify-blob-attestation", "--key", public]
    command += ["--bundle", project.folder / SIGNATURE, "--type", "slsaprovenance1"]
    command += ["--insecure-ignore-tlog", "--trusted-root", root, wheel]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    assert subprocess.run(command, capture_output=True).returncode


def test_a_key_that_cannot_sign_is_explained(tmp_path, monkeypatch):
    private, public = make_keys(tmp_path, password=b"sesame")
    with pytest.raises(UsageError, match="cannot unlock"):
        load_private_key(private)
    with pytest.raises(UsageError, match="no PEM private key"):
        load_private_key(public)
    monkeypatch.setenv("PIPELINE_KEY_PASSWORD", "sesame")
    private.write_bytes(private.read_bytes().replace(b"\n", b"\r\n"))
    assert load_private_key(private).curve.name == "secp256r1"


def test_the_statement_names_all_that_went_in(project):
    toolchain = {
        "engine": "podman",
        "image": "example.org/manylinux",
        "image_digest": "example.org/manylinux@sha256:" + "a" * 64,
        "versions": {"nvcc": "13.0.88", "compiler": "gcc 14.2"},
        "build_requires": {"setuptools": "80.9.0"},
    }
    commit = git(project.root, "rev-parse", "HEAD")
    record = json.loads(project.wheel.with_name(f"{project.wheel.name}.build.json").read_text())
    source = record["source"] | {"repository": {"commit": commit, "submodules": {"lib": "b" * 40}}}
    edit_record(project.wheel, toolchain=toolchain, source=source, runner={"run": "https://x/1"})
    project.publish()
    statement = json.loads((project.folder / PROVENANCE).read_text())
    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    build, run = statement["predicate"]["buildDefinition"], statement["predicate"]["runDetails"]
    needs = {each["name"]: each for each in build["resolvedDependencies"]}
    assert needs["repository"]["digest"] == {"gitCommit": commit}
    assert needs["repository/lib"]["digest"] == {"gitCommit": "b" * 40}
    assert needs["image"]["digest"] == {"sha256": "a" * 64}
    assert needs["setuptools"]["uri"] == "pkg:pypi/setuptools@80.9.0"
    assert build["externalParameters"]["recipe"]["digest"]["sha256"] == file_sha256(project.recipe)
    built = build["internalParameters"]["wheels"][project.wheel.name]
    assert (built["toolchain"]["versions"], built["gate"]["ok"]) == (toolchain["versions"], True)
    assert run["metadata"]["invocationId"] == "https://x/1"


def test_the_sbom_lists_what_repair_vendored(project):
    library = {"path": "my_lib.libs/libz-1a2b.so.1", "sha256": "c" * 64, "name": "libzlib"}
    known = {"version": "1.3.1", "purl": "pkg:conda/libzlib@1.3.1", "path": "my_lib.libs/b.so"}
    edit_record(project.wheel, vendored=[library, library | known])
    project.publish()
    text = (project.folder / f"{project.wheel.name}.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    listed = {each["bom-ref"]: each.get("version") for each in json.loads(text)["components"]}
    assert listed == {library["path"]: None, known["path"]: "1.3.1"}


def test_staged_attested_published(project, tmp_path):
    project.release("--stage", "stage")
    assert not project.site.exists()
    bundle = attest(project.root / "stage" / SUMS, tmp_path / "bundle.json")
    choices = {"attestation": bundle, "stage": project.root / "stage"}
    with pytest.raises(ReleaseError, match="does not attest"):
        project.publish(prerelease=True, **choices)
    project.publish(**choices)
    found = check_release(project.folder)
    assert (found.ok, found.signature) == (True, "unchecked")
    assert "gh attestation verify" in found.text()

    (project.folder / PROVENANCE).write_text((project.folder / PROVENANCE).read_text() + " ")
    rewrite_sums(project.folder)
    assert check_release(project.folder).signature == "failed"


def test_a_workflows_rerun_resumes_with_its_new_attestation(project, tmp_path):
    def attempt():
        project.run_release(store_of(github), stage=tmp_path / "stage")
        bundle = attest(tmp_path / "stage" / SUMS, tmp_path / "bundle.json")
        project.publish(store_of(github), attestation=bundle)
        return bundle.read_bytes()

    with GitHub() as github:
        github.fault = lambda count, verb, path: "502" if verb == "PATCH" else None
        with pytest.raises(ReleaseError):
            attempt()
        github.fault, github.uploaded = lambda *_: None, []
        assert attempt() == github.published()[TAG][ATTESTATION]
        assert sorted(github.uploaded) == [SUMS, ATTESTATION]


def test_a_folder_that_is_no_release_is_a_bad_question(tmp_path):
    with pytest.raises(UsageError, match="no release"):
        check_release(tmp_path)
