import re

import pytest

from pipeline.errors import UsageError
from pipeline.gate.rules import RULES
from pipeline.gate.verify import add_probe_results, verify_wheel
from pipeline.plan.expectation import Expectation, expectation_for
from pipeline.plan.release_date import ReleaseDate
from pipeline.recipe.gate import RULE_NAMES
from tests.support.binaries import PLAIN, gcc_library
from tests.support.command import ROOT
from tests.support.native import job_for
from tests.support.wheels import only, pack


@pytest.fixture
def cpu(gate):
    return lambda files, keys, **options: gate(files, keys=keys, flavor="linux-cpu", **options)


def test_recipes_and_the_manual_know_every_rule():
    gates_rules = [rule.__name__.replace("_", "-") for rule in RULES]
    assert (*gates_rules, "import", "sdist", "cmake-option") == RULE_NAMES
    rows = re.findall(r"(?m)^\| `([a-z-]+)` \|", (ROOT / "docs/reference/rules.md").read_text())
    assert set(RULE_NAMES) <= set(rows)


@pytest.mark.parametrize(
    ("stamp", "good", "bad"),
    [
        ("local", {"version": "1.0+cpu.linux.20261225.1"}, {"version": "1.0+cpu.linux.20261225"}),
        ("build", {"build": "2026122501_cpu_linux"}, {"build": "2026122401_cpu_linux"}),
    ],
)
def test_the_stamp_must_have_the_release_date_if_that_is_known(tmp_path, stamp, good, bad):
    job = job_for(stamp=stamp)
    dated, undated = expectation_for(job, ReleaseDate("20261225", 1)), expectation_for(job)
    assert verify_wheel(pack(tmp_path, {}, **good), dated).ok
    assert only(verify_wheel(pack(tmp_path, {}, **bad), dated), "version")
    assert verify_wheel(pack(tmp_path, {}, **bad), undated).ok
    assert "missing" in only(verify_wheel(pack(tmp_path, {}), undated), "version").message


def test_the_base_version_must_match_the_recipe(cpu):
    assert only(cpu({}, {"version": "2.0"}), "version")
    assert cpu({}, {"version": "1.0.0"}).ok


def test_size(cpu, tmp_path):
    assert "budget of 100 B" in only(cpu({}, {"expect": {"max-size": "100"}}), "size").message
    assert cpu({}, {"expect": {"max-size": "1MB"}}).ok
    assert only(verify_wheel(pack(tmp_path, {}), Expectation(size_limit=100)), "size")


@pytest.mark.parametrize(
    ("feature", "library"),
    [
        ("cudnn", "libcudnn.so.9"),
        ("nccl", "libnccl.so.2"),
        ("opencv", "libopencv_core-0a1b2c3d.so.4.6"),
        ("onednn", "libdnnl.so.3"),
        ("openmp", "libgomp-0a1b2c3d.so.1.0.0"),
        ("openblas", "libscipy_openblas64_.so"),
        ("onnx", "libonnxruntime.so.1"),
    ],
)
def test_a_known_feature_is_on_or_off(cpu, feature, library):
    files = {f"pkg.libs/{library}": gcc_library(library)}
    on, off = ({"expect": {"features": {feature: state}}} for state in ("on", "off"))
    assert [name for name, has in cpu(files, on).to_json()["features"].items() if has] == [feature]
    assert cpu(files, on).ok
    assert library in only(cpu(files, off), "feature").message
    assert "nothing proves it" in only(cpu({}, on), "feature").message
    assert cpu({}, off).ok


@pytest.mark.parametrize(
    ("evidence", "proves"),
    [
        ({"library": "libz.*"}, True),
        ({"symbol": "ans?er"}, True),
        ({"file": "pkg/*.so"}, True),
        ({"requirement": "Num_Py"}, True),
        ({"extra": "onnx"}, True),
        ({"requirement": "onnx"}, False),
        ({"symbol": "answ"}, False),
    ],
)
def test_a_feature_that_the_recipe_defines(cpu, evidence, proves):
    files = {"pkg/libk.so": gcc_library("libk.so", PLAIN, gcc_library("libz.so.1"))}
    keys = {"expect": {"features": {"mine": "on"}, "evidence": {"mine": evidence}}}
    assert cpu(files, keys, requires=["num-py", "onnx; extra == 'export'"]).ok == proves


def test_a_probe_is_unchecked_until_it_has_run(cpu):
    keys = {"expect": {"features": {"mine": "on"}, "evidence": {"mine": {"probe": "pkg --has"}}}}
    report = cpu({}, keys)
    assert report.subject.expect.probes == (("mine", "pkg --has"),)
    assert "unchecked" in only(report, "feature", "warning").message
    assert "mine" not in report.to_json()["features"]
    assert add_probe_results(report, {"mine": True}).findings == ()
    assert "pkg --has" in only(add_probe_results(report, {"mine": False}), "feature").message


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"allow": {"rule": "glibc"}}, "reason"),
        ({"allow": {"rule": "glibc", "reason": " "}}, "needs a reason"),
        ({"allow": {"rule": "arch_mising", "reason": "r"}}, "did you mean arch-missing"),
        ({"allow": {"rule": "glibc", "kernels": "k", "reason": "r"}}, "not about kernels"),
        ({"expect": {"features": {"opencvv": "on"}}}, "did you mean opencv"),
        ({"expect": {"evidence": {"mine": {}}}}, "nothing here can prove"),
        ({"expect": {"driver": "13.0"}}, "no driver version"),
    ],
)
def test_a_bad_key_is_refused(cpu, keys, words):
    with pytest.raises(UsageError) as caught:
        cpu({}, keys)
    assert words in f"{caught.value.message} {caught.value.fix}"
