import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import combine, verdict_from_json
from pipeline.cuda.gpus import GPU_NAMES
from tests.support.binaries import gcc_library
from tests.support.kernels import H100, RELEASE, cuda_library, link, unit
from tests.support.wheels import found, only

NO_B200 = RELEASE.replace("10.0;", "")


def lib(library):
    return {"pkg/libk.so": library}


def one_unit_without_b200():
    return lib(link(unit(RELEASE), unit(NO_B200, "marlin_gemm")))


@pytest.mark.parametrize("name", H100)
def test_the_gate_predicts_what_an_h100_did(gate, name):
    launch = H100[name]
    report = gate(lib(launch.build()), gpus="H100", driver="580.178.04")
    assert report.gpus["9.0"] == launch.verdict
    rules = {0: None, 209: "arch-missing", 500: "arch-missing", 222: "driver"}
    assert found(report) == {rules[error] for error in launch.errors if error}


def test_the_release_archs_pass_their_job_and_cover_blackwell(gate):
    report = gate(lib(cuda_library(RELEASE)), keys={})
    assert report.findings == ()
    assert report.gpus == dict.fromkeys(map(str, GPU_NAMES), "native") | dict.fromkeys(
        ("7.0", "7.5", "8.7", "11.0"), "none"
    )
    entry = report.to_json()
    assert (entry["cubin"], entry["ptx"]) == (["80", "86", "89", "90", "100", "120"], ["120"])
    assert (entry["min_driver"], entry["cuda_major"]) == ("580.65.06", 13)
    assert list(entry["arch_bytes"]) == [*(f"sm_{n}" for n in entry["cubin"]), "compute_120"]
    assert verdict_from_json(entry, Capability(13, 0))[0] == "jit"
    assert verdict_from_json(entry, Capability(10, 7))[0] == "native"
    assert verdict_from_json(entry, Capability(6, 1)) == ("none", None)


def test_one_unit_without_an_arch_fails_its_job_by_library_gpu_and_kernel(gate):
    report = gate(one_unit_without_b200(), keys={})
    finding = only(report, "arch-missing")
    assert finding.message.splitlines() == [
        "libk.so cannot run on B200 (10.0): 1 of 2 fatbins has no code for it",
        "first: ops::marlin_gemm<128>  has sm_80 sm_86 sm_89 sm_90 sm_120, compute_120",
    ]
    assert "compute_120 PTX does not run on 10.0" in finding.fix
    assert (report.gpus["10.0"], report.gpus["10.3"]) == ("partial", "partial")
    assert verdict_from_json(report.to_json(), Capability(10, 7))[0] == "partial"


def test_a_partial_gpu_that_nobody_asked_for_is_a_warning(gate):
    finding = only(gate(one_unit_without_b200()), "arch-missing", "warning")
    assert "B200 (10.0) and B300 (10.3)" in finding.message
    assert "marlin_gemm" in finding.message


@pytest.mark.parametrize(
    ("held", "demanded", "words"),
    [
        ("80", "8.0", None),
        ("90a", "9.0", None),
        ("90a", "9.0a", None),
        ("100a;120f+PTX", "10.0;12.0f+PTX", None),
        ("80", "8.6", "lacks the sm_86 cubin"),
        ("80", "8.0+PTX", "lacks the compute_80 PTX"),
        (RELEASE, "9.0a", "lacks the sm_90a cubin"),
        ("100a;120f+PTX", "12.0+PTX", "lacks the compute_120 PTX"),
        ("compute_80", "8.0", "only PTX"),
        ("compute_80", "compute_80", None),
    ],
)
def test_archs_demand_exactly_their_code(gate, held, demanded, words):
    report = gate(lib(cuda_library(held)), archs=demanded)
    assert words in only(report, "arch-missing").message if words else report.ok


def test_a_gpu_accepts_jit_with_a_warning(gate):
    report = gate(lib(cuda_library("compute_80")), gpus="rtx 5090")
    assert "only by JIT" in only(report, "arch-missing", "warning").message
    assert report.ok


def test_a_specialisation_warns_where_it_does_not_load(gate):
    files = lib(link(unit(RELEASE), unit("90a", "marlin_gemm")))
    report = gate(files, keys={})
    assert report.ok
    assert report.gpus["8.0"] == "native"
    assert "marlin_gemm" in only(report, "arch-missing", "warning").message
    assert gate(files, gpus="H100").findings == ()


def test_kernel_less_units_count_neither_for_nor_against(gate):
    assert gate(lib(link(unit("80", None))), archs="8.0").gpus == {}
    report = gate(lib(link(unit("80", None), unit("90a"))), archs="8.0")
    assert "cannot run on A100" in only(report, "arch-missing").message


def test_every_library_counts_but_only_the_best_alternative(gate):
    files = {"pkg/libk_old.so": cuda_library("80"), "pkg/libk_new.so": cuda_library(RELEASE)}
    report = gate(files, gpus="H100")
    assert (report.gpus["9.0"], only(report, "arch-missing").path) == ("partial", "pkg/libk_old.so")
    report = gate(files, keys={"alternatives": "pkg/libk_*.so"})
    assert (report.gpus["9.0"], report.findings) == ("native", ())
    assert not gate(files, alternatives="libk_*", archs="7.5").ok
    assert "no library matches" in gate(files, alternatives="x*").findings[-1].message


def test_a_cuda_flavor_needs_device_code_and_a_cpu_flavor_has_none(gate):
    cpu, cuda = lib(gcc_library("libk.so")), lib(cuda_library("80"))
    assert "libk.so" in only(gate(cpu, keys={}), "no-device-code").message
    assert only(gate({"pkg/__init__.py": ""}, keys={}, tag="py3-none-any"), "no-device-code")
    assert only(gate(lib(link(unit("80", None))), keys={}), "no-device-code")
    assert gate(cpu, keys={"expect": {"device-code": "off"}}).findings == ()
    assert gate(cpu, keys={}, flavor="linux-cpu").findings == ()
    assert only(gate(cuda, keys={}, flavor="linux-cpu"), "no-device-code").path == "pkg/libk.so"
    assert only(gate(cpu, gpus="H100"), "arch-missing")
    assert only(gate(cpu, gpus="H100", keys={}, flavor="linux-cpu"), "arch-missing")
    assert only(gate(cpu, version="1.0+cu130"), "no-device-code", "warning")


def test_ptx_from_a_newer_toolkit_needs_its_driver_and_its_cubins_do_not(gate):
    files = lib(cuda_library("90+PTX", cuda="13.3"))
    drivers = gate(files).to_json()["drivers"]
    assert (drivers["9.0"], drivers["12.0"]) == ("580.65.06", "610.43.02")
    assert only(gate(files, driver="580"), "driver", "warning")
    assert only(gate(files, version="1.0+cu130"), "driver", "warning")
    assert "ISA 9.3" in only(gate(files, driver="580", gpus="B200"), "driver").message
    assert only(gate(files, keys={"archs": "9.0+PTX", "expect": {"driver": "590"}}), "driver")
    assert gate(files, driver="610", archs="9.0+PTX").findings == ()
    assert not gate(lib(cuda_library("compute_80", cuda="13.3")), driver="580").ok


def test_cubins_and_requirements_set_a_floor(gate):
    files = lib(cuda_library("80"))
    assert "from CUDA 13" in only(gate(files, driver="575.51.03"), "driver").message
    assert gate(files, driver="580", requires=["nvidia-cublas>=13.1,<14"]).ok
    report = gate(files, driver="580", requires=["nvidia-cublas>=13.5"])
    assert "nvidia-cublas>=13.5" in only(report, "driver").message
    assert report.min_driver == "590"


def patched(library, offset, value):
    """With a field changed in each of its PTX entries."""
    data = bytearray(library.read_bytes())
    at = data.index(b"\x01\x00\x01\x01P\0\0\0")
    while at >= 0:
        data[at + offset : at + offset + len(value)] = value
        at = data.find(b"\x01\x00\x01\x01P\0\0\0", at + 1)
    return data


def test_zstd_needs_driver_550_on_cuda_12(gate):
    files = lib(patched(cuda_library("compute_80"), 24, b"\0\0\x08\0"))
    assert "--compress-mode" in only(gate(files, driver="535"), "driver").message
    assert gate(files, driver="550.54.14").ok


def test_what_is_newer_than_the_tables_is_reported_as_unknown(gate):
    files = lib(patched(cuda_library("compute_80"), 24, b"\x09\0\x09\0"))
    report = gate(files)
    assert (report.min_driver, report.to_json()["drivers"]["9.0"]) == (None, None)
    assert "unchecked" in only(report, "driver", "note").message
    assert only(gate(files, driver="580"), "driver")
    assert "unchecked" in only(gate(files, driver="700"), "driver", "warning").message
    future = gate(lib(patched(cuda_library("compute_80"), 28, b"\x8c")))
    assert (future.gpus["14.0"], future.gpus["12.0"]) == ("jit", "none")


@pytest.mark.parametrize(
    ("waiver", "accepted"),
    [
        ({}, True),
        ({"path": "*/libk*.so", "kernels": "marlin*", "archs": ["10.0"]}, True),
        ({"kernels": "ops::marlin_gemm<128>"}, True),
        ({"kernels": "attention*"}, False),
        ({"archs": "8.0"}, False),
        ({"path": "other/*"}, False),
        ({"rule": "glibc"}, False),
    ],
)
def test_a_waiver_accepts_only_what_it_names(gate, waiver, accepted):
    allow = [{"rule": "arch-missing", "reason": "Hopper and older"} | waiver]
    report = gate(one_unit_without_b200(), keys={"allow": allow})
    assert report.ok == accepted
    assert any(each.waived == "Hopper and older" for each in report.findings) == accepted
    assert report.gpus["10.0"] == "partial"


def test_a_waiver_of_kernels_leaves_the_others_failing(gate):
    files = lib(link(unit(NO_B200), unit(NO_B200, "marlin_gemm")))
    allow = {"rule": "arch-missing", "kernels": "marlin*", "reason": "why"}
    finding = only(gate(files, keys={"allow": allow}), "arch-missing")
    assert finding.message.endswith("not waived: ops::attention_fwd<128>")


def test_the_waiver_that_a_failure_prints_accepts_it(gate):
    files = {
        "pkg/_C[x].cpython-311-x86_64-linux-gnu.so": link(unit(RELEASE), unit("80", "marlin_gemm"))
    }
    errors = [each for each in gate(files, keys={}).to_json()["findings"] if each["waiver"]]
    assert {each["rule"] for each in errors} == {"arch-missing", "tag"}
    allow = [yaml.load(each["waiver"], yaml.BaseLoader) for each in errors]
    assert allow[0]["kernels"] == ["ops::marlin_gemm"]
    assert gate(files, keys={"allow": allow}).ok


@given(st.lists(st.sampled_from(["native", "jit", "partial", "none"]), min_size=1))
def test_a_whole_runs_only_if_all_of_its_parts_do(verdicts):
    runs = {"native", "jit"}
    assert (combine(verdicts) in runs) == (set(verdicts) <= runs)
    assert (combine(verdicts) == "native") == (set(verdicts) == {"native"})
    assert (combine(verdicts) == "none") == (set(verdicts) == {"none"})
