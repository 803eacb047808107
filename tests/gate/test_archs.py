import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pipeline.compatibility import Compatibility, GpuSupport
from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import Verdict, combine
from pipeline.cuda.gpus import GPU_NAMES
from tests.support.binaries import PLAIN, gcc_library
from tests.support.kernel_kinds import KINDS, unit_of
from tests.support.kernels import RELEASE, cuda_library, link, unit
from tests.support.launches import H100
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
    assert Compatibility.from_json(entry).support_for(Capability(13, 0)).verdict == "jit"
    assert Compatibility.from_json(entry).support_for(Capability(10, 7)).verdict == "native"
    assert Compatibility.from_json(entry).support_for(Capability(6, 1)) == GpuSupport(
        Verdict.NONE, None
    )


def test_one_unit_without_an_arch_fails_its_job_by_library_gpu_and_kernel(gate):
    report = gate(one_unit_without_b200(), keys={})
    finding = only(report, "arch-missing")
    assert finding.message.splitlines() == [
        "libk.so cannot run on B200 (10.0): 1 of 2 fatbins has no code for it",
        "first: ops::marlin_gemm<128>  has sm_80 sm_86 sm_89 sm_90 sm_120, compute_120",
    ]
    assert "compute_120 PTX does not run on 10.0" in finding.fix
    assert (report.gpus["10.0"], report.gpus["10.3"]) == ("partial", "partial")
    assert (
        Compatibility.from_json(report.to_json()).support_for(Capability(10, 7)).verdict
        == "partial"
    )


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
def test_archs_require_exactly_their_code(gate, held, demanded, words):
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


def test_files_without_kernels_do_not_count(gate):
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


@pytest.mark.parametrize(
    ("old", "new", "recognised"),
    [
        ("libk_cuda118.so", "libk_cuda130.so", True),
        ("cu12/_core.so", "cu13/_core.so", True),
        ("libk_cu12.so", "libother_cu13.so", False),
        ("libk_sm80.so", "libk_sm90.so", False),
        ("libk118.so", "libk130.so", False),
    ],
)
def test_builds_for_several_cuda_versions_are_alternatives_with_no_flag(gate, old, new, recognised):
    files = {f"pkg/{old}": cuda_library("80"), f"pkg/{new}": cuda_library(RELEASE)}
    report = gate(files, gpus="H100")
    assert report.gpus["9.0"] == ("native" if recognised else "partial")
    assert any("taken as alternatives" in each.message for each in report.findings) == recognised


def test_siblings_that_one_module_links_are_not_alternatives(gate):
    files = {"libk_cu12.so": cuda_library("80"), "libk_cu13.so": cuda_library(RELEASE)}
    both = gcc_library("m.so", PLAIN, *map(gcc_library, files), "-Wl,-rpath,$ORIGIN")
    assert gate(files | {"m.so": both}).gpus["9.0"] == "partial"


def test_a_kernel_that_the_source_leaves_out_for_a_gpu_is_a_warning_there(gate):
    code = f"""{KINDS["trivial"]}
        #if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
        __global__ void fp8_gemm() {{}}
        #endif
        #if __CUDA_ARCH__ == 900
        __global__ void unknown_to_the_host() {{}}
        #endif"""
    files = lib(link(unit_of(code, "everywhere", "80;90;100")))
    report = gate(files, gpus="A100")
    assert only(report, "arch-missing", "warning").message.endswith("left out: fp8_gemm")
    assert report.gpus == gate(files).gpus
    assert gate(files, gpus="H100").findings == ()


def test_a_file_whose_source_leaves_out_every_kernel_has_no_code_for_that_gpu(gate):
    files = lib(H100["guarded-from-10.0"].build())
    assert "#if __CUDA_ARCH__" in only(gate(files, gpus="H100"), "arch-missing").fix
    assert gate(files).gpus["9.0"] == "partial"


def test_an_alternative_that_does_not_load_serves_no_gpu(gate):
    needs_foo = ("-Xlinker", f"--no-as-needed,{gcc_library('libfoo.so')}")
    files = {"libk_cu12.so": cuda_library("80"), "libk_cu13.so": link(unit("90"), flags=needs_foo)}
    assert only(gate(files, gpus="H100"), "unresolved-library")
    assert gate(files, gpus="A100").ok


def test_a_wheel_of_bindings_names_the_package_that_may_hold_its_kernels(gate):
    report = gate(lib(gcc_library("libk.so")), requires=["numpy", "libpkg-cu12"], gpus="H100")
    assert "verify libpkg-cu12==VERSION" in only(report, "arch-missing").fix


def test_an_empty_cubin_is_seen_though_it_is_not_the_smallest(gate):
    code = f"""
        #if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
        {KINDS["trivial"]}
        #else
        __global__ void NAME(int *out);
        __device__ float slow(float x) {{ return tgammaf(x) * sinf(x) * powf(x, x) * j1f(x); }}
        #endif"""
    library = link(unit_of(code, "late", "80;90", "debug"))
    assert gate(lib(library)).gpus["8.0"] == "none"


def test_a_partial_gpu_says_how_much_it_lacks(gate):
    missing = gate(one_unit_without_b200()).to_json()["missing"]
    lacks = {"fatbins": 1, "of": 2, "kernels": ["ops::marlin_gemm"]}
    assert missing == {"10.0": lacks, "10.3": lacks}


def test_the_driver_is_never_older_than_the_gpu(gate):
    files = lib(cuda_library("80;90;120", cuda="12.8"))
    drivers = gate(files).to_json()["drivers"]
    assert (drivers["9.0"], drivers["12.0"], drivers["12.1"]) == (
        "525.60.13",
        "570.26",
        "580.65.06",
    )
    assert "whatever the wheel" in only(gate(files, gpus="5090", driver="535"), "driver").message
    assert gate(files, gpus="H100", driver="535").ok


@pytest.mark.parametrize(
    ("needed", "requires", "severity"),
    [
        ("libz.so.1", "numpy", "error"),
        ("libcuda.so.1", "numpy", "warning"),
        ("libnvinfer.so.10", "numpy", "warning"),
        ("libnvrtc.so.12", "numpy", None),
        ("libz.so.1", "libpkg-cu12", None),
        ("libz.so.1", "nvidia-ml-py", "error"),
    ],
)
def test_a_name_that_says_cuda_needs_kernels_from_somewhere(gate, needed, requires, severity):
    files = lib(gcc_library("libk.so", PLAIN, gcc_library(needed)))
    findings = gate(files, name="pkg_cu128", requires=[requires]).findings
    severities = [each.severity for each in findings if each.rule == "no-device-code"]
    assert severities == ([severity] if severity else [])


def test_a_fatbin_that_cannot_be_opened_still_counts(gate):
    obfuscated = patched(link(unit("90"), unit("compute_100", "marlin_gemm")), 42, b"\x01")
    report = gate(lib(obfuscated))
    assert report.gpus["9.0"] == "partial"
    assert "cannot be opened" in only(report, "no-device-code", "note").message


def test_a_library_with_no_section_headers_is_unchecked(gate):
    data = bytearray(cuda_library("80").read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    assert "unchecked" in only(gate(lib(data)), "no-device-code", "note").message
    assert not gate(lib(data), gpus="A100").ok


def test_a_kernel_that_link_time_optimisation_leaves_out_is_not_missing(gate):
    unused = unit_of(f"{KINDS['trivial']} __global__ void unused() {{}}", "used", "90", "lto")
    report = gate(lib(link(unused, archs="90", flags=("-dlto",))), gpus="H100")
    assert (report.gpus["9.0"], report.findings) == ("native", ())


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
    """Return the library's bytes, with one field changed in each PTX entry."""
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
        "pkg/lib[x].so": link(unit(RELEASE), unit("80", "marlin_gemm")),
        "pkg/_C[x].cpython-311-x86_64-linux-gnu.so": gcc_library("c.so", "void PyInit__C() {}"),
    }
    errors = [each for each in gate(files, keys={}).to_json()["findings"] if each["waiver"]]
    assert {each["rule"] for each in errors} == {"arch-missing", "tag"}
    allow = [yaml.load(each["waiver"], yaml.BaseLoader) for each in errors]
    assert allow[0]["kernels"] == ["ops::marlin_gemm"]
    assert gate(files, keys={"allow": allow}).ok


@given(st.lists(st.sampled_from(["native", "jit", "partial", "none"]), min_size=1))
def test_a_wheel_runs_only_if_all_of_its_parts_do(verdicts):
    runs = {"native", "jit"}
    assert (combine(verdicts) in runs) == (set(verdicts) <= runs)
    assert (combine(verdicts) == "native") == (set(verdicts) == {"native"})
    assert (combine(verdicts) == "none") == (set(verdicts) == {"none"})
