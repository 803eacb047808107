"""Choose among a project's distributions, and choose a whole set of parts."""

import json
import platform

import pytest

from pipeline.cli.main import main
from tests.support.candidates import ARM, publish, release, wheel
from tests.support.machines import add_package
from tests.support.sites import SIBLINGS, parts, sibling

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the wheels are for x86_64")

DATE = "20261225"


@pytest.fixture(scope="module")
def siblings(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("siblings"), release(DATE, *SIBLINGS))


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("trio"), release(DATE, *parts(DATE)))


def copied_out(folder, *wheels):
    """Return a release's folder with no site around it. That saves writing a front page."""
    (folder / "manifest.json").write_bytes(release(DATE, *wheels).manifest.encode())
    return folder


def chosen(answer):
    files = [answer["wheel"], *(each["wheel"] for each in answer["with"])]
    return [file.partition("-py3")[0].removesuffix(f".{DATE}") for file in files]


@pytest.mark.parametrize(
    ("gpu", "driver", "expected"),
    [
        ("H100", "580", "cu13"),
        ("H100", "570", "cu12"),
        ("V100", "580", "cu12"),
        ("none", "580", "cpu"),
    ],
)
def test_the_projects_name_chooses_the_sibling_that_fits(user, siblings, gpu, driver, expected):
    answer = user.ask("saxpy", siblings, gpu=gpu, driver=driver)
    assert chosen(answer) == [f"saxpy_{expected}-1.0+{expected}"]


def test_a_siblings_name_means_only_that_sibling(user, siblings):
    assert chosen(user.ask("saxpy-cu12", siblings)) == ["saxpy_cu12-1.0+cu12"]
    refused = user.ask("saxpy-cu13", siblings, driver="570", code=1)
    assert refused["fix"].startswith("install saxpy-cu12 instead, which fits; or update")


def test_no_name_is_needed_for_a_sites_only_project(user, siblings, trio, capsys):
    words = [
        "--python",
        str(user.folder),
        "--gpu",
        "V100",
        "--driver",
        "580",
        "--dry-run",
        "--json",
    ]
    assert main(["install", "--from", str(siblings), *words]) == 0
    assert chosen(json.loads(capsys.readouterr().out)) == ["saxpy_cu12-1.0+cu12"]
    assert main(["install", "--from", str(trio), *words]) == 2
    assert "trio, trio-cu12, trio-cu13 and trio-torch" in capsys.readouterr().err


def test_a_distributions_own_name_wins_and_the_user_hears_of_the_cuda_sibling(user, www):
    answer = user.ask("saxpy", copied_out(www, wheel("cpu"), sibling("13.0", "9.0")))
    assert chosen(answer) == ["saxpy-1.0+cpu"]
    assert answer["notes"] == ["this is a CPU wheel; to use your GPU, install saxpy-cu13 instead"]


def test_an_installed_sibling_is_reported_even_from_another_channel(user, siblings):
    add_package(user.site, "saxpy-cu12", "0.9")
    assert not user.ask("saxpy-cu12", siblings)["notes"]
    [note] = user.ask("saxpy", siblings / "cu130")["notes"]
    assert "saxpy-cu13 and the installed saxpy-cu12 overwrite each other's files" in note


@pytest.mark.parametrize(
    ("name", "machine", "expected"),
    [
        (
            "trio[torch]",
            {"gpu": "B200"},
            ["trio-1.0+any", "trio_torch-1.0+cu130", "trio_cu13-1.0+cu130"],
        ),
        ("trio[cu12]", {}, ["trio-1.0+any", "trio_cu12-1.0+cu128"]),
        ("trio[cu12,torch]", {}, ["trio-1.0+any", "trio_cu12-1.0+cu128", "trio_torch-1.0+cu128"]),
        ("trio-torch", {"gpu": "A100"}, ["trio_torch-1.0+cu128", "trio_cu12-1.0+cu128"]),
        ("trio-core", {"driver": "570"}, ["trio_cu12-1.0+cu128"]),
    ],
)
def test_the_set_is_the_one_whose_core_runs(user, trio, name, machine, expected):
    assert chosen(user.ask(name, trio, **machine)) == expected


def test_a_binding_is_refused_where_its_core_has_no_code(user, trio):
    user.add_torch("2.11.0", "13.0")
    assert user.ask("trio[torch]", trio)["code"] == "native"
    answer = user.ask("trio[torch]", trio, gpu="T4", code=1)
    closest = answer["rejected"][0]
    assert closest["reason"] == f"needs trio-cu13 1.0+cu130.{DATE}, which has no code for T4 (7.5)"
    assert len(closest["with"]) == 2


def test_the_core_counts_even_if_the_binding_does_not_require_it(user, www):
    source = copied_out(www, *parts(DATE, requires_core=False))
    assert chosen(user.ask("trio-torch", source, gpu="A100"))[1] == "trio_cu12-1.0+cu128"
    assert "has no code" in user.refusal("trio-torch", source, gpu="T4")


def test_a_meta_package_alone_says_what_it_lacks(user, trio):
    answer = user.ask("trio", trio)
    assert chosen(answer) == ["trio-1.0+any"]
    [note] = answer["notes"]
    assert note.endswith("comes with trio[cu12], trio[cu13] and trio[torch]")


def test_two_cores_or_a_missing_core_make_no_set(user, trio, www):
    assert "that go together" in user.ask("trio[cu12,cu13]", trio, code=1)["error"]
    source = copied_out(www, *(each for each in parts(DATE) if each.part != "core"))
    assert "that go together" in user.ask("trio[torch]", source, code=1)["error"]


@pytest.mark.parametrize("folder", ["cu128torch2.10", "cu128torch2.10/trio-torch"])
def test_one_channel_has_a_whole_set(user, trio, folder):
    assert chosen(user.ask("trio[torch]", trio / folder))[2] == "trio_cu12-1.0+cu128"


def test_a_yanked_core_takes_its_whole_set_back_to_the_earlier_release(user, www):
    newer = release("20261226", *parts("20261226", torch=False))
    yanked = {each.file: "wrong sums" for each in newer.manifest.wheels if each.part == "core"}
    earlier = release(DATE, *parts(DATE, torch=False))
    site = publish(www, earlier, newer.model_copy(update={"yanked": yanked}))
    answer = user.ask("trio[torch]", site)
    assert chosen(answer) == ["trio-1.0+any", "trio_torch-1.0+cu130", "trio_cu13-1.0+cu130"]
    assert "wrong sums" in answer["notes"][0]


def test_a_set_has_one_machine_and_follows_an_extra_that_names_other_extras(user, www):
    requires = ["trio[cu13]; extra == 'all'", "trio-cu13==1.0; extra == 'cu13'"]
    meta = wheel("any", name="trio", part="meta", job="meta", platform="any", requires=requires)
    core = {"name": "trio_cu13", "part": "core"}
    cores = wheel("z", "13.0", platform=ARM, **core), wheel("a", "13.0", **core)
    assert chosen(user.ask("trio[all]", copied_out(www, meta, *cores)))[1] == "trio_cu13-1.0+a"
