"""Check the switches, libraries and archs that `init` finds in a project's build files."""

import shutil
import subprocess

import pytest

from pipeline.cuda.torch import TORCH_RELEASES, pypi_has_build
from pipeline.init.cmake.trace import CMakeProject
from pipeline.init.notes import explain_choices, project_warnings
from pipeline.init.project import inspect_project
from pipeline.plan.jobs import make_plan
from pipeline.recipe.load import load_recipe
from tests.init.test_init import SCIKIT, TORCH, init_job, write

ON = "enable_language(CUDA)\nadd_library(k k.cu)\n"
MESON = '[build-system]\nbuild-backend = "mesonpy"\n[project]\nname = "a"'
HEAD = "import os, torch\nfrom torch.utils.cpp_extension import CUDAExtension\n"
KERNELS = "CUDAExtension('a', ['k.cu'])"


def cmake_job(folder, text, files=None):
    project = {"pyproject.toml": SCIKIT, "CMakeLists.txt": f"project(a CXX)\n{text}", "k.cu": ""}
    return init_job(write(folder, project | (files or {})))


def setup_job(folder, text, files=None):
    return init_job(write(folder, {"setup.py": HEAD + text, "k.cu": ""} | (files or {})))


def defines(job):
    settings = job.settings.config_settings
    return {key.removeprefix("cmake.define."): value for key, [value] in settings.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'option(USE_CUDA "" OFF)\nif(USE_CUDA)\n{ON}endif()', {"USE_CUDA": "ON"}),
        (f'OPTION(FAST "")\r\nIF (${{FAST}})\r\n{ON}ENDIF (FAST)', {"FAST": "ON"}),
        (f"if(WITH_CUDA)\n{ON}endif()", {"WITH_CUDA": "ON"}),
        (f'option(CPU_ONLY "" ON)\nif(CPU_ONLY)\nreturn()\nendif()\n{ON}', {"CPU_ONLY": "OFF"}),
        (
            f'set(DEVICE cpu CACHE STRING "")\nif(DEVICE STREQUAL "cuda")\n{ON}endif()',
            {"DEVICE": "cuda"},
        ),
        (f'option(USE_CUDA "" ON)\nif(USE_CUDA)\n{ON}endif()', {}),
        (f'{ON}option(CUDA_MMQ "" OFF)\nif(CUDA_MMQ)\nadd_library(m m.cu)\nendif()', {}),
        (f'option(CUDA_TESTS "" OFF)\nif(CUDA_TESTS)\n{ON}endif()', {}),
        ('option(USE_GPU "" OFF)\nif(USE_GPU)\nfind_package(OpenCL REQUIRED)\nendif()', {}),
    ],
)
def test_a_cmake_option_is_chosen_by_what_it_guards(tmp_path, text, expected):
    assert defines(cmake_job(tmp_path, text)) == expected


def test_an_option_that_pyproject_sets_is_left_alone(tmp_path):
    files = {"pyproject.toml": f"{SCIKIT}[tool.scikit-build]\ncmake.define.USE_CUDA = true"}
    text = f'option(USE_CUDA "" OFF)\nif(USE_CUDA)\n{ON}endif()'
    assert defines(cmake_job(tmp_path, text, files)) == {}


VENDORED = {
    "vendor/core/CMakeLists.txt": """
        set(TUNE_DEFAULT ON)
        option(CORE_TUNE "" ${TUNE_DEFAULT})
        option(CORE_CUDA_FORCE_MMQ "" OFF)
        option(CORE_CUDA "" OFF)
        function(add_backend name)
          string(TOUPPER "CORE_${name}" switch)
          if(${switch})
            add_subdirectory(${name})
          endif()
        endfunction()
        add_backend(cuda)
        if(CORE_TUNE)
          list(APPEND FLAGS -march=native)
        endif()
        add_compile_options(${FLAGS})
        """,
    "vendor/core/cuda/CMakeLists.txt": """
        enable_language(CUDA)
        file(GLOB SOURCES *.cu)
        add_library(k ${SOURCES})
        target_link_libraries(k CUDA::cublasLt CUDA::cudart)
        find_package(NCCL)
        if(NCCL_FOUND)
          target_link_libraries(k NCCL::NCCL)
        endif()
        """,
    "vendor/core/cuda/k.cu": '#include "k.h"\n#ifdef USE_NCCL\n#include <nccl.h>\n#endif',
    "vendor/core/cuda/k.h": "#include <curand_kernel.h>",
    "vendor/core/cuda/unused.h": "#include <cudnn.h>",
    "vendor/unused/CMakeLists.txt": f'option(X_CUDA "" OFF)\nif(X_CUDA)\n{ON}endif()',
    "extras/CMakeLists.txt": "",
    "extras/fft.cu": "#include <cufft.h>",
}


def test_vendored_code_counts_as_far_as_it_is_built(tmp_path):
    job = cmake_job(tmp_path, "add_subdirectory(vendor/core)", VENDORED)
    assert defines(job) == {"CORE_CUDA": "ON", "CORE_TUNE": "OFF"}
    assert job.settings.cuda_libs == ("cublas", "curand")

    recipe = tmp_path / "matrix/my-kernels.yml"
    recipe.write_text(recipe.read_text().replace("# linux-cpu", "linux-cpu"))
    [cpu] = [job for job in make_plan(load_recipe(recipe)).jobs if job.flavor == "linux-cpu"]
    assert defines(cpu) == {"CORE_TUNE": "OFF"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('set(CPU native CACHE STRING "")\nadd_compile_options(-march=${CPU})', {"CPU": "x86-64"}),
        (
            "if(NOT DEFINED OPT_FLAGS)\nset(OPT_FLAGS -march=native)\nendif()\n"
            "add_compile_options(${OPT_FLAGS})",
            {"OPT_FLAGS": "-mtune=generic"},
        ),
        (
            'option(A "" ON)\nif(A)\nadd_compile_options(-march=native)\n'
            "add_library(a a.c)\nendif()",
            {},
        ),
    ],
)
def test_march_native_is_replaced_without_losing_code(tmp_path, text, expected):
    assert defines(cmake_job(tmp_path, text)) == expected


def test_the_projects_own_option_wins_and_the_other_is_a_comment(tmp_path):
    text = 'option(A_CUDA "" OFF)\nif(A_CUDA)\nset(CORE_CUDA ON)\nendif()\n'
    job = cmake_job(tmp_path, f"{text}add_subdirectory(vendor/core)", VENDORED)
    assert defines(job) == {"A_CUDA": "ON", "CORE_TUNE": "OFF"}
    assert "cmake.define.CORE_CUDA" in (tmp_path / "matrix/my-kernels.yml").read_text()
    assert "CORE_CUDA=ON" in " ".join(explain_choices(inspect_project(tmp_path)))


def test_shared_nccl_is_chosen_where_a_project_offers_it(tmp_path):
    module = "set(L nccl_static)\nif(SHARED_NCCL)\nset(L nccl)\nendif()\nfind_library(N ${L})"
    text = f"{ON}list(APPEND CMAKE_MODULE_PATH cmake)\nfind_package(NCCL REQUIRED)"
    job = cmake_job(tmp_path, text, {"cmake/FindNCCL.cmake": module})
    assert (defines(job), job.settings.cuda_libs) == ({"SHARED_NCCL": "ON"}, ("nccl",))


@pytest.mark.parametrize(
    ("version", "is_old"), [("3.1", True), ("3.1...3.9", False), ("3.18", False)]
)
def test_cmake_4_is_told_to_accept_old_files(tmp_path, version, is_old):
    job = cmake_job(tmp_path, f"cmake_minimum_required(VERSION {version})")
    assert ("CMAKE_POLICY_VERSION_MINIMUM" in job.settings.env) == is_old


@pytest.mark.parametrize(
    ("text", "forced"),
    [
        ("set(CMAKE_CUDA_ARCHITECTURES 70 80)", True),
        ("set_target_properties(k PROPERTIES CUDA_ARCHITECTURES native)", True),
        ('set(A "70;80")\nset_property(TARGET k PROPERTY CUDA_ARCHITECTURES "${A}")', True),
        ('string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_70,code=sm_70")', True),
        ("target_compile_options(k PRIVATE -arch=all)", True),
        ("if(NOT CMAKE_CUDA_ARCHITECTURES)\nset(CMAKE_CUDA_ARCHITECTURES all)\nendif()", False),
        ('set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "")', False),
        (
            'set_target_properties(k PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")',
            False,
        ),
        ("message(STATUS -gencode) # set(CMAKE_CUDA_ARCHITECTURES 70)", False),
    ],
)
def test_archs_are_forced_unless_cmakes_are_only_a_default(tmp_path, text, forced):
    assert cmake_job(tmp_path, ON + text).settings.force_archs == forced


SCRIPT = """
    cmake_minimum_required(VERSION 3.18)
    project(a NONE)
    #[[ message(STATUS "= comment") ]]
    option(A "help (with brackets)" ON)
    set(B 0 CACHE BOOL "")
    set(B 1 CACHE BOOL "")
    set(NAMES x "y;z")
    function(show name)
      set(LAST "${name}:${ARGN}" PARENT_SCOPE)
      set(A OFF)
    endfunction()
    macro(skip)
      set(SKIPPED yes)
    endmacro()
    foreach(name IN LISTS NAMES)
      if(name STREQUAL "x")
        continue()
      elseif(NOT (A AND B) AND name MATCHES "^[yz]$")
        show(${name} 1 2)
        message(STATUS "= ${LAST} ${A}")
      endif()
    endforeach()
    skip()
    if(A OR B AND B)
      message(STATUS "= AND binds tighter")
    endif()
    if("1.10" VERSION_GREATER 1.9 AND DEFINED SKIPPED AND y IN_LIST NAMES AND NOT "A")
      message(STATUS "= all hold")
    endif()
    return()
    message(STATUS "= after return")
    """


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_the_trace_agrees_with_cmake(tmp_path):
    write(tmp_path, {"CMakeLists.txt": SCRIPT})
    printed = subprocess.check_output(["cmake", "-S", tmp_path, "-B", tmp_path / "b"], text=True)
    theirs = [line.removeprefix("-- ") for line in printed.splitlines() if line.startswith("-- =")]
    calls = CMakeProject(tmp_path, {}).trace({}).calls
    assert [call.arguments[1] for call in calls if call.name == "message"] == theirs
    assert len(theirs) >= 3


@pytest.mark.parametrize(
    "text",
    [
        "function(f)\nf()\nf()\nendfunction()\nf()",
        "include(CMakeLists.txt)\nadd_subdirectory(.)",
        'endif()\nelse()\nset()\nif(( MATCHES "(")\nset(A "never closed',
        f"include({'x' * 5000})\nfile(GLOB_RECURSE A ${{NONE}}/*.cu)\ninclude(a\0b)",
    ],
    ids=["recursion", "includes itself", "broken", "bad paths"],
)
def test_cmake_that_cannot_be_followed_still_gets_a_recipe(tmp_path, text):
    assert cmake_job(tmp_path, text).flavor == "linux-cuda"


@pytest.mark.parametrize(
    ("option", "condition", "argument"),
    [
        ("type: 'boolean', value: false", "get_option('gpu')", "-Dgpu=true"),
        ("type: 'feature', value: 'disabled'", "wanted.allowed()", "-Dgpu=enabled"),
        ("type: 'combo', choices: ['no', 'cuda'], value: 'no'", "wanted == 'cuda'", "-Dgpu=cuda"),
        ("type: 'boolean', value: true", "get_option('gpu')", None),
        ("type: 'boolean', value: false", "not wanted", None),
    ],
)
def test_a_meson_option(tmp_path, option, condition, argument):
    script = f"wanted = get_option('gpu')\nif {condition}\n  add_languages('cuda')\nendif"
    options = f"option('cuda_log', type: 'boolean', value: false)\noption('gpu', {option})"
    files = {"pyproject.toml": MESON, "meson.build": script, "meson.options": options, "k.cu": ""}
    expected = {"setup-args": (argument,)} if argument else {}
    assert init_job(write(tmp_path, files)).settings.config_settings == expected


DOWNLOADS = """
FORCE = os.getenv("A_FORCE_BUILD", "FALSE") == "TRUE"
KEEP = os.getenv("A_KEEP_CUDA_BUILD", "FALSE") == "TRUE"
ABI = os.getenv("A_FORCE_CXX11_ABI", "FALSE") == "TRUE"
if KEEP:
    if ABI:
        torch._C._GLIBCXX_USE_CXX11_ABI = True
    CUDAExtension("a", ["k.cu"])
class Wheel(bdist_wheel):
    def run(self):
        if FORCE:
            return super().run()
        urlretrieve(URL, "a.whl")
"""
SUFFIXES = """
kinds = ['cuda'] if torch.cuda.is_available() else ['cpu']
if os.getenv('FORCE_ONLY_CUDA', '0') == '1':
    kinds = ['cuda']
if os.getenv('FORCE_CUDA', '0') == '1':
    kinds = ['cuda', 'cpu']
if os.getenv('FORCE_ONLY_CPU', '0') == '1':
    kinds = ['cpu']
"""


@pytest.mark.parametrize(
    ("text", "env"),
    [
        (DOWNLOADS, {"A_FORCE_BUILD": "TRUE", "A_KEEP_CUDA_BUILD": "TRUE"}),
        (SUFFIXES, {"FORCE_CUDA": "1"}),
        (f"if os.environ.get('A_GPU', '').lower() in ('yes', 'y'): {KERNELS}", {"A_GPU": "yes"}),
        (f"if int(os.getenv('BUILD_OPS', 0)): {KERNELS}", {"BUILD_OPS": "1"}),
        (f"if 'WITH_CUDA' in os.environ: {KERNELS}", {"WITH_CUDA": "1"}),
        (f"if check_env_flag('USE_CUDA'): {KERNELS}", {"USE_CUDA": "1"}),
        (f"if os.getenv('TARGET', 'cpu') == 'cuda': {KERNELS}", {"TARGET": "cuda"}),
        (f"OFF = os.getenv('BUILD_NO_CUDA') == '1'\nif not OFF: {KERNELS}", {}),
        (f"if os.getenv('BUILD_CUDA', '1') == '1': {KERNELS}", {}),
        (f"{KERNELS}\nif os.getenv('EXTRA_OP'): {KERNELS}", {}),
        ("if os.getenv('TUNE', '1') == '1': flags = ['-march=native']", {"TUNE": "0"}),
        (
            "A = os.getenv('A_ARCH', '')\nGIVEN = A != ''\n"
            "if not GIVEN: A = torch.cuda.get_device_capability()",
            {"A_ARCH": "{archs}"},
        ),
    ],
)
def test_a_variable_is_chosen_by_what_it_guards(tmp_path, text, env):
    assert setup_job(tmp_path, text).settings.env == env


def test_build_code_that_setup_py_imports_is_read(tmp_path):
    helper = f"{HEAD}import pkg_resources\nif os.getenv('FORCE_CUDA') == 'on': {KERNELS}"
    files = {"setup.py": "from helpers import ops", "helpers/ops.py": helper, "k.cu": ""}
    job = init_job(write(tmp_path, files))
    assert job.settings.env == {"FORCE_CUDA": "on"}
    assert job.settings.build_requires == ("setuptools<81",)
    assert job.torch


@pytest.mark.parametrize(
    ("text", "forced"),
    [
        ("flags = ['-gencode', 'arch=compute_70,code=sm_70']", True),
        ("flags = ['-arch', 'sm_70']", True),
        ("os.environ['TORCH_CUDA_ARCH_LIST'] = '7.0'", True),
        ("if not os.getenv('TORCH_CUDA_ARCH_LIST'): flags = ['-arch=native']", False),
        ("flags = ['-arch', 'arm64']\nprint('pass -gencode')", False),
    ],
)
def test_archs_are_forced_unless_setup_pys_are_only_a_default(tmp_path, text, forced):
    assert setup_job(tmp_path, text).settings.force_archs == forced


OWN_BACKEND = '[build-system]\nbuild-backend = "own"\nbackend-path = ["."]\n[project]\nname = "a"'


@pytest.mark.parametrize(
    ("files", "env", "settings", "warns"),
    [
        ({"setup.py": "import skbuild"}, {"CMAKE_ARGS": "-DUSE_CUDA=ON"}, {}, False),
        ({"setup.py": "os.getenv('A_CMAKE_ARGS')"}, {"A_CMAKE_ARGS": "-DUSE_CUDA=ON"}, {}, False),
        ({"setup.py": "cmake(os.getenv('A_USE_CUDA'))"}, {"A_USE_CUDA": "ON"}, {}, False),
        ({"setup.py": "run(['cmake', '-DUSE_CUDA=ON'])"}, {}, {}, False),
        ({"setup.py": "run(['cmake'])"}, {"CMAKE_ARGS": "-DUSE_CUDA=ON"}, {}, True),
        (
            {"pyproject.toml": OWN_BACKEND, "own.py": "cmake(config_settings['use_cuda'])"},
            {},
            {"use_cuda": ("true",)},
            False,
        ),
    ],
)
def test_a_cmake_option_is_passed_as_the_backend_takes_it(tmp_path, files, env, settings, warns):
    text = f'option(USE_CUDA "" OFF)\nif(USE_CUDA)\n{ON}endif()'
    job = init_job(write(tmp_path, files | {"CMakeLists.txt": text, "k.cu": ""}))
    assert (job.settings.env, job.settings.config_settings) == (env, settings)
    assert job.settings.build_requires == ("cmake", "ninja")
    assert ("CMAKE_ARGS" in " ".join(project_warnings(inspect_project(tmp_path)))) == warns


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("if not torch.cuda.is_available(): raise OSError()", True),
        (f"if torch.cuda.is_available(): {KERNELS}", True),
        ("major, minor = torch.cuda.get_device_capability()", True),
        ("if torch.cuda.is_available(): arch = torch.cuda.get_device_capability()", False),
        (f"if torch.cuda.is_available() or os.getenv('FORCE_CUDA'): {KERNELS}", False),
    ],
)
def test_a_setup_py_that_needs_a_gpu_gets_a_warning(tmp_path, text, warns):
    project = inspect_project(write(tmp_path, {"setup.py": HEAD + text, "k.cu": ""}))
    assert ("GPU" in " ".join(project_warnings(project))) == warns


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (TORCH % "extra=['-std=c++17']", "asks for C++17"),
        (TORCH % "install_requires=['torch<2.11']", "requires torch<2.11"),
        (TORCH % "" + "if torch.version.hip: flags = ['-std=c++17']", None),
    ],
)
def test_an_older_torch_comes_with_its_reason(tmp_path, text, reason):
    init_job(write(tmp_path, {"setup.py": text, "a.cu": ""}))
    notes = list(explain_choices(inspect_project(tmp_path)))
    assert [reason in note for note in notes] == ([True] if reason else [])
    assert all(note in (tmp_path / "matrix/fused-ops.yml").read_text() for note in notes)


@pytest.mark.parametrize("minor", [name for name, row in TORCH_RELEASES.items() if row.cuda])
def test_pypi_has_the_chosen_torch_for_the_chosen_cuda(tmp_path, minor):
    setup = TORCH % f"install_requires=['torch=={minor}.*']"
    job = init_job(write(tmp_path, {"setup.py": setup, "a.cu": ""}))
    assert pypi_has_build(minor, job.cuda, "x86_64")


def test_a_package_that_only_ships_its_kernels_gets_a_warning(tmp_path):
    project = inspect_project(write(tmp_path, {"setup.py": "setup(name='a')", "k.cu": ""}))
    [warning] = project_warnings(project)
    assert "compile nothing" in warning


def test_torch_brings_only_some_of_nvidias_libraries(tmp_path):
    job = setup_job(tmp_path, KERNELS, {"k.cu": "#include <cublas_v2.h>\n#include <nvjpeg.h>"})
    assert job.settings.cuda_libs == ("nvjpeg",)
