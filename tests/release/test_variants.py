"""`release.variants`, with the real uv and pip. The provider's variables stand in for a GPU."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from pipeline.errors import RecipeError, ReleaseError
from pipeline.gate.verify import verify_wheel
from pipeline.release.check import check_release
from pipeline.release.live_index import check_live_index
from pipeline.release.stores.folder import FolderStore
from pipeline.release.variants import find_variants, list_copies
from pipeline.site.write import switching_site, write_site
from tests.support.candidates import ARM, serving, wheel
from tests.support.command import pipeline
from tests.support.github import GitHub
from tests.support.installers import PLATFORM, install
from tests.support.releases import DATE, QUIET, files_of, make_project, store_of

TAG = f"demo-{DATE}"
LIST = f"my_lib-1.0+{DATE}-variants.json"
CUDA_13 = "linux-cuda-x86_64-cu130"
TWO_CUDAS = {
    "cuda": ["12.8", "13.0"],
    "archs": "8.0;9.0",
    "overrides": [{"when": {"cuda": "13.0"}, "archs": "9.0+PTX"}],
}
KEYS = {"flavors": {"linux-cuda": TWO_CUDAS, "linux-cpu": {}}, "release": {"variants": True}}


def uv_takes(index, target, cuda=None, gpu=None, where="--index-url"):
    """Return the TEXT of the wheel that uv installs on that machine."""
    machine = {}
    if gpu:
        machine["NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION"] = cuda
        machine["NV_VARIANT_PROVIDER_FORCE_SM_ARCH"] = gpu
    shutil.rmtree(target, ignore_errors=True)
    command = [find_uv_bin(), "pip", "install", "--preview-features", "wheel-variants", "my-lib"]
    command += ["--no-config", "--no-cache", "--python", sys.executable, "--target", target]
    command += ["--python-platform", PLATFORM, where, index]
    command += ["--no-index"] if where == "--find-links" else []
    done = subprocess.run(command, env=machine, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return (target / "my_lib.py").read_text().split("'")[1]


def index_of(project):
    return (project.site / "variants").as_uri()


def store_in(project):
    return FolderStore(project.site, switching_site, QUIET)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("project"), **KEYS)
    project.build()
    project.release()
    return project


@pytest.fixture
def project(tmp_path):
    project = make_project(tmp_path / "project", **KEYS)
    project.build()
    return project


@pytest.mark.parametrize(
    ("cuda", "gpu", "channel"),
    [
        ("13.0", "9.0", "cu130"),
        ("12.4", "9.0", "cu128"),
        ("13.0", "8.6", "cu128"),
        ("13.0", "12.0", "cu130"),  # through PTX
        ("12.8", "12.0", "cpu"),
        ("13.0", "7.5", "cpu"),
        ("11.8", "8.0", "cpu"),
        (None, None, "cpu"),
    ],
)
def test_uv_takes_the_wheel_that_runs_on_the_machine(released, tmp_path, cuda, gpu, channel):
    with serving(released.site) as url:
        assert uv_takes(f"{url}/variants/", tmp_path, cuda, gpu) == f"{channel} {DATE}"
    [label] = json.loads(next(tmp_path.glob("*.dist-info/variant.json")).read_text())["variants"]
    assert label.startswith(channel.replace("cpu", "null"))


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installer_that_knows_no_variants_takes_the_cpu_wheel(released, tmp_path, installer):
    assert install(installer, index_of(released), tmp_path) == f"cpu {DATE}"


def test_uv_also_chooses_in_a_downloaded_release(released, tmp_path):
    folder = released.site / "releases" / TAG
    assert uv_takes(folder, tmp_path, "12.4", "8.0", "--find-links") == f"cu128 {DATE}"


def test_the_other_indexes_list_no_copy_and_no_copy_is_a_wheel_in_the_output_folder(released):
    assert (released.site / "cu130/my-lib/index.html").read_text().count("<a ") == 1
    assert len(list(released.out.rglob("*.whl"))) == 3


def test_a_copy_differs_from_its_wheel_only_in_its_dist_info(released, tmp_path):
    def payload(path):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if ".dist-info/" not in name]
            return {name: archive.read(name) for name in names}

    [release] = store_in(released).releases()
    folder = released.site / "releases" / TAG
    assert len(list_copies(release.manifest)) == 4
    for entry in release.manifest.wheels:
        for copy in entry.variants:
            assert payload(folder / copy.file) == payload(folder / entry.file)
            # Under an ordinary name, the gate can check the copy's RECORD and METADATA.
            plain = tmp_path / copy.file.replace(f"-{copy.label}.whl", ".whl")
            assert verify_wheel(shutil.copy(folder / copy.file, plain)).ok


def test_the_same_wheels_give_the_same_files_and_a_second_run_changes_nothing(project):
    assert files_of(project.contents()) == files_of(project.contents())
    assert project.publish()
    assert not project.publish()


@pytest.mark.parametrize("pattern", ["*-null.whl", "*-cu130_*.whl.metadata", LIST])
def test_verify_finds_a_changed_file(released, tmp_path, pattern):
    folder = shutil.copytree(released.site / "releases" / TAG, tmp_path / "release")
    assert check_release(folder).ok
    [path] = folder.glob(pattern)
    assert path.name in (folder / "provenance.intoto.json").read_text()
    path.write_bytes(path.read_bytes() + b" ")
    assert [finding.path for finding in check_release(folder).findings] == [path.name]


def test_verify_can_still_ask_more_of_the_releases_wheels(released):
    done = pipeline("verify", released.site / "releases" / TAG, "--driver", "580", "--json")
    assert len(json.loads(done.stdout)["wheels"]) == 4


@pytest.mark.parametrize("stamp", ["local", pytest.param("build", marks=pytest.mark.slow)])
def test_the_newest_release_wins_until_it_is_yanked(tmp_path, stamp):
    project = make_project(tmp_path / "project", stamp=stamp, **KEYS)
    for build in (0, 1):
        project.build(build=build)
        project.publish()
    index, target = index_of(project), tmp_path / "target"
    assert uv_takes(index, target, "13.0", "9.0") == f"cu130 {DATE}.1"
    assert install("uv", index, tmp_path / "plain") == f"cpu {DATE}.1"

    store = store_in(project)
    wheels = store.releases()[0].manifest.wheels
    store.set_yanked(f"{TAG}.1", {each.file: "bad" for each in wheels if each.job == CUDA_13})
    assert uv_takes(index, target, "13.0", "9.0") == f"cu128 {DATE}.1"
    store.set_yanked(f"{TAG}.1", {each.file: "bad" for each in wheels})
    assert uv_takes(index, target, "13.0", "9.0") == f"cu130 {DATE}"


def test_a_prerelease_has_its_own_index_until_it_is_deleted(project, tmp_path):
    project.publish(prerelease=True)
    assert not (project.site / "variants").exists()
    index = (project.site / "pre/variants").as_uri()
    assert uv_takes(index, tmp_path / "target", "13.0", "9.0") == f"cu130 {DATE}"
    store_in(project).delete([TAG])
    assert not (project.site / "pre").exists()


def test_an_addition_on_github_joins_the_variants_and_the_live_check_sees_it(project, tmp_path):
    with GitHub() as github:
        github.site = tmp_path / "site"
        store = store_of(github)
        project.publish(store, flavors=["linux-cpu"])
        first_list = github.published()[TAG][LIST]
        project.publish(store, missing=True)
        assert github.published()[TAG][LIST] == first_list

        [release] = store.releases()
        write_site(github.site, [release], github.site_url)
        with serving(github.site) as url:
            taken = uv_takes(f"{url}/variants/", tmp_path / "target", "13.0", "9.0")
        assert taken == f"cu130 {DATE}"
        assert check_live_index(github.site_url, "demo", [release], 0, QUIET)
        (github.site / "variants/my-lib" / LIST).write_bytes(first_list)
        with pytest.raises(ReleaseError, match="does not have the variants"):
            check_live_index(github.site_url, "demo", [release], 0, QUIET)

        (tmp_path / "all").mkdir()
        for name in release.urls:
            store.download(TAG, name, tmp_path / "all" / name)
        assert check_release(tmp_path / "all").ok


def test_an_addition_to_a_release_without_variants_gets_none(project):
    project.publish(flavors=["linux-cpu"])
    path = project.site / "releases" / TAG / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["wheels"][0]["variants"]  # This is how an earlier version wrote it.
    path.write_text(json.dumps(manifest))
    assert not list_copies(project.contents(missing=True).manifest)


@pytest.mark.slow
def test_with_no_cpu_wheel_pip_takes_the_oldest_cuda(tmp_path):
    project = make_project(tmp_path / "project", **KEYS | {"flavors": {"linux-cuda": TWO_CUDAS}})
    project.build()
    project.publish()
    assert install("pip", index_of(project), tmp_path / "pip") == f"cu128 {DATE}"
    assert uv_takes(index_of(project), tmp_path / "uv", "13.0", "9.0") == f"cu130 {DATE}"


def test_a_second_recipe_cannot_give_a_copys_name_other_bytes(project):
    project.publish()
    other = make_project(project.root, name="other", label="other{cuda.major}", **KEYS)
    other.build(salt="other")
    with pytest.raises(ReleaseError, match=rf"{TAG} already holds my_lib-1.0\+{DATE}-"):
        other.publish()


def claims(*arguments, **changes):
    features = [
        each["nvidia"] for each in find_variants(wheel("x", *arguments, **changes)).values()
    ]
    return {each["cuda_version_lower_bound"][0]: " ".join(each["sm_arch"]) for each in features}


def test_ptx_that_needs_a_newer_driver_gets_a_label_of_its_own():
    assert claims("13.1", "9.0+PTX") == {"13.0": "90_real", "13.1": "100_virtual 120_virtual"}


def test_a_gpu_with_a_missing_fatbin_is_not_claimed_nor_matched_by_another_claim():
    gpus = {"8.0": "native", "8.6": "partial", "8.9": "native", "9.0": "native", "10.0": "partial"}
    drivers = dict.fromkeys(gpus, "580.65.06")
    assert claims("13.0", "8.0;8.9;9.0;10.0", gpus=gpus, drivers=drivers) == {
        "13.0": "89_real 90_real"
    }


@pytest.mark.parametrize(
    ("archs", "changes", "expected"),
    [
        ("9.0a;10.0a", {}, {"13.0": "90_real"}),  # 100_real would also match a B300.
        ("8.0;9.0", {"platform": ARM}, {"13.0": "88_real 89_real 90_real"}),  # 8.7 has no code.
        ("9.0", {"drivers": {"9.0": None}}, {}),
        ("9.0", {"drivers": {"9.0": "590"}}, {"13.1": "90_real"}),
    ],
)
def test_only_what_the_format_can_say_truly_is_claimed(archs, changes, expected):
    assert claims("13.0", archs, **changes) == expected


def test_a_wheel_that_only_calls_cuda_libraries_claims_no_gpu_that_cuda_has_dropped():
    values = claims("13.0", None)["13.0"].split()
    assert "75_real" in values
    assert "70_real" not in values


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"flavors": "linux-cpu"}, "no job has CUDA"),
        ({"distribution": "x-cu{cuda.major}"}, "different names"),
        ({"overrides": [{"when": {"cuda": "13.0"}, "version": "2"}]}, "different versions"),
        ({"parts": {"core": {"distribution": "x"}}}, "has parts"),
        ({"torch": ["2.10", "2.11"]}, "differ by torch"),
        ({"torch": ">=2.10"}, "differ by torch"),
        ({"torch": "2.11"}, "the CUDA of your user's torch"),
    ],
)
def test_the_plan_refuses_jobs_that_a_gpu_cannot_tell_apart(tmp_path, keys, reason):
    flavors = {"flavors": {"linux-cuda": {"cuda": ["12.8", "13.0"]}}}
    project = make_project(tmp_path, git=False, **KEYS | flavors | keys)
    with pytest.raises(RecipeError, match=reason):
        project.plan()


@pytest.mark.slow
def test_each_machine_type_gets_its_own_label_and_its_own_wheel_for_pip(tmp_path):
    arm = {"when": {"machine": "aarch64"}, "archs": "12.1"}
    cuda = {"machine": ["x86_64", "aarch64"], "archs": "9.0", "overrides": [arm]}
    flavors = {"linux-cuda": cuda, "linux-cpu": {}, "macos": {}}
    project = make_project(tmp_path, **KEYS | {"flavors": flavors})
    project.build()
    files = files_of(project.contents())
    variants = json.loads(files[LIST])["variants"]
    archs = [each["nvidia"]["sm_arch"] for each in variants.values() if each]
    assert sorted(archs) == [["121_real"], ["90_real"]]
    wheels = project.contents().manifest.wheels
    for_pip = [each.job for each in wheels if any(not copy.label for copy in each.variants)]
    assert for_pip == ["linux-cuda-aarch64-cu130", "linux-cpu-x86_64", "macos-arm64"]


def test_the_front_page_gives_uvs_command(released):
    command = f"wheel-variants my-lib --index {index_of(released)}/"
    assert command in (released.site / "index.html").read_text()
