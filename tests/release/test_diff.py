import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.release.changes import change_lines, compare_sets, compare_wheels
from pipeline.release.history import current_wheels
from pipeline.release.manifest import Change, Manifest, Release, Wheel
from tests.support.command import pipeline
from tests.support.releases import DATE, FLAVORS, make_project, write_wheel

GPUS = {"7.5": "none", "8.0": "native", "9.0": "native", "10.0": "native", "12.0": "jit"}


def wheel(cuda="13.0", machine="x86_64", **fields):
    job = f"linux-cuda-{machine}-cu{cuda.replace('.', '')}"
    known = {"sha256": "0" * 64, "metadata_sha256": "0" * 64, "size": 10**6, "gpus": GPUS}
    known |= {"distribution": "x", "version": "1", "flavor": "linux-cuda", "channel": "cu"}
    return Wheel(
        file=f"x-1-py3-none-{job.replace('-', '_')}.whl",
        job=job,
        machine=machine,
        cuda=cuda,
        **known | fields,
    )


def losses(changes):
    return [change.text for change in changes if change.loss]


@pytest.mark.parametrize(
    ("old", "new", "kind", "text", "loss"),
    [
        ({}, {"gpus": GPUS | {"9.0": "partial"}}, "gpu", "H100 (9.0): native -> partial", True),
        ({}, {"gpus": GPUS | {"9.0": "jit"}}, "gpu", "H100 (9.0): native -> jit", False),
        ({}, {"gpus": GPUS | {"7.5": "native"}}, "gpu", "T4 (7.5): none -> native", False),
        ({"features": {"nccl": True}}, {"features": {"nccl": False}}, "feature", "on -> off", True),
        ({"features": {"mine": True}}, {}, "feature", "no longer checked", True),
        ({"cubin": ["90"]}, {}, "arch", "removed sm_90", False),
        ({}, {"ptx": ["120"]}, "arch", "added compute_120", False),
        ({"min_driver": "580"}, {"min_driver": "590"}, "driver", "580 -> 590", False),
        ({"drivers": {"12.0": "580"}}, {"drivers": {"12.0": "590"}}, "driver", "(12.0)", False),
        ({"glibc": "2.17"}, {"glibc": "2.34"}, "glibc", "2.17 -> 2.34", False),
        ({}, {"requires": ["onnx"]}, "requirement", "added onnx", False),
        ({}, {"size": 1_500_000}, "size", "1.0 MB -> 1.5 MB (+50%)", False),
    ],
)
def test_each_kind_of_change(old, new, kind, text, loss):
    (change,) = compare_wheels(wheel(**old), wheel(**new), "job")
    assert (change.kind, change.loss) == (kind, loss)
    assert text in change.text


verdicts = st.fixed_dictionaries(
    dict.fromkeys(GPUS, st.sampled_from(["native", "jit", "partial", "none"]))
)


@given(verdicts, verdicts | st.just({}))
def test_the_losses_are_the_gpus_that_ran_and_no_longer_do(old, new):
    def running(gpus):
        return {gpu for gpu in gpus if gpus[gpu] in ("native", "jit")}

    lost = losses(compare_sets([wheel(gpus=old)], [wheel(gpus=new)]))
    assert {text.partition("(")[2].partition(")")[0] for text in lost} == running(old) - running(
        new
    )


def test_a_new_cuda_is_held_to_the_one_that_it_replaces():
    turing = {"gpus": GPUS | {"7.5": "native"}}
    old = [wheel("12.8", **turing)]
    assert losses(compare_sets(old, [wheel("13.0")])) == ["T4 (7.5): native -> none"]
    assert not losses(compare_sets(old, [wheel("13.0"), wheel("12.9", **turing)]))
    assert losses(compare_sets(old, [wheel("12.8", "aarch64", **turing)])) == ["dropped"]


def test_users_have_the_newest_wheel_of_each_job_that_is_not_yanked():
    def release(wheels, omitted=(), yanked=()):
        fields = {"recipe": "r", "recipe_sha256": "0" * 64, "tag": "t", "date": DATE}
        manifest = Manifest(wheels=wheels, omitted=[each.job for each in omitted], **fields)
        urls = {each.file: each.file for each in manifest.wheels}
        return Release(manifest=manifest, urls=urls, yanked={each.file: "" for each in yanked})

    a, b, dropped = wheel("13.0"), wheel("12.8"), wheel("12.6")
    newer, bad = wheel("13.0", size=2), wheel("12.8", size=3)
    history = [
        release([bad], yanked=[bad]),
        release([newer], omitted=[b]),
        release([a, bad], yanked=[bad]),
        release([a, b, dropped]),
    ]
    assert current_wheels(history) == [newer, b]

    # The recipe moved from one CUDA to another, and a release of other jobs came in between.
    arm = wheel(machine="aarch64")
    assert current_wheels([release([arm], omitted=[a]), release([dropped])]) == [arm, dropped]


def test_the_command_takes_folders_tags_and_wheels(tmp_path):
    project = make_project(tmp_path / "project")
    project.build()
    project.publish()
    project.configure(flavors=FLAVORS | {"linux-cuda": {"label": "cu13.bw", "archs": "8.0;9.0"}})
    project.build(build=1)
    project.publish(accept_loss=True)
    old, new = f"demo-{DATE}", f"demo-{DATE}.1"
    folders = project.site / "releases"
    said = pipeline("diff", folders / old, folders / new / "manifest.json").stdout
    assert "LOSS gpu: B200 (10.0): native -> none" in said
    done = pipeline("diff", old, new, "--from", project.site, "--check", "--json", code=1)
    assert json.loads(done.stdout)["loss"]

    tag = "py3-none-manylinux_2_17_x86_64"
    small = write_wheel(tmp_path, "my_lib", "1", tag, "")
    large = write_wheel(tmp_path, "my_lib", "2", tag, "", padding=10**6)
    assert "-> 1.0 MB" in pipeline("diff", small, large).stdout
    assert "LOSS" not in pipeline("diff", folders / old, large).stdout
    assert "there is no" in pipeline("diff", old, small, code=2).stderr
    pipeline("diff", project.recipe, small, code=2)


def test_a_kind_of_change_from_a_later_version_still_opens():
    change = Change.parse('{"subject": "job", "kind": "rocm", "text": "added gfx942"}', "a test")
    assert change_lines([change]) == ["job", "  rocm: added gfx942"]
