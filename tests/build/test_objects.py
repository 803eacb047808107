"""After any change to its inputs, a cached compile gives what the compiler itself gives."""

from collections import Counter
from pathlib import Path

import pytest

from pipeline.build.inside import host_files, native_cpu, objects
from pipeline.build.inside.nvcc_command import NvccCommand
from pipeline.build.inside.spec import Shard
from tests.support.builds import write

NVCC = "nvcc -arch=sm_90"
COMPILERS = {"kernel": f"{NVCC} -x cu", "host": "g++"}


def if_there(test):
    return f"#if {test}\n#define VALUE 2\n#else\n#define VALUE 1\n#endif"


ONE, TWO = "echo '#define VALUE 1' >", "echo '#define VALUE 2' >"
CALLS_ASSEMBLER = '#define VALUE 1\n#ifndef __CUDA_ARCH__\nasm(".data\\n" %s "\\n.text");\n#endif'
# The start of the source, its flags, the commands that prepare it, and those that change it.
CHANGES = {
    "header": ('#include "a.h"', "", f"{ONE} a.h", f"{TWO} a.h"),
    "hidden-header": ("#include <a.h>", "-Ix -Iy", f"mkdir x y; {ONE} y/a.h", f"{TWO} x/a.h"),
    "new-folder": ("#include <a.h>", "-Ix -Iy", f"mkdir y; {ONE} y/a.h", f"mkdir x; {TWO} x/a.h"),
    "has-include": (if_there('__has_include("./later.h")'), "", "", "touch later.h"),
    "has-include-by-macro": (
        '#define HAS(x) __has_include(x)\n#define NAME "later.h"\n' + if_there("HAS(NAME)"),
        "",
        "",
        "touch later.h",
    ),
    "named-like-nvccs-own": ('#include "b.fatbin.c"', "", f"{ONE} b.fatbin.c", f"{TWO} b.fatbin.c"),
    "link": (
        "#include <a.h>",
        "-isystem $PWD/a-long-name",
        f"mkdir x y; {ONE} x/a.h; {TWO} y/a.h; ln -s x a-long-name",
        "ln -sfn y a-long-name",
    ),
    "incbin": (CALLS_ASSEMBLER % r'".incbin \"blob\""', "", "echo 1 > blob", "echo 2 > blob"),
    "incbin-in-parts": (CALLS_ASSEMBLER % r'".INC" "BIN \"b\""', "", "echo 1 > b", "echo 2 > b"),
    "assembler-include": (
        CALLS_ASSEMBLER % r'".include \"a.s\""',
        "",
        "echo .byte 1 > a.s",
        "echo .byte 2 > a.s",
    ),
    "moved-line": (
        '#include "a.h"',
        "",
        "echo '#define VALUE __builtin_LINE()' > a.h",
        "sed -i '1i\\\\' k.cpp",
    ),
    "debug-line": ("#define VALUE 1", "-g", "", "sed -i '1i// a comment' k.cpp"),
    "response-file": ("", "HOST@flags", "echo -DVALUE=1 > flags", "echo -DVALUE=2 > flags"),
    "specs": (
        "#define VALUE 1",
        "HOST-specs=./specs",
        "printf '*cc1plus:\\n+ -O0\\n' > specs",
        "printf '*cc1plus:\\n+ -O2\\n' > specs",
    ),
}


@pytest.mark.parametrize("kind", COMPILERS)
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_reaches_the_object(compilers, name, kind):
    start, flags, prepare, change = CHANGES[name]
    write(compilers.source, {"k.cpp": f"{start}\nint value() {{ return VALUE; }}\n"})
    flags = flags.replace("HOST", "-Xcompiler " if kind == "kernel" else "")
    command = f"{COMPILERS[kind]} {flags} -c k.cpp"
    compilers.change(prepare)
    before, _ = compilers.run(command)
    compilers.change(change)
    after, _ = compilers.run(command)
    assert after != before
    assert after == compilers.run(command, cache=False)[0]


def test_spacing_reaches_a_host_files_debug_information(compilers):
    write(compilers.source, {"k.cpp": "int value() { return 1; }"})
    before, _ = compilers.run("g++ -g -c k.cpp")
    compilers.change("sed -i 's/return/   return/' k.cpp")
    assert compilers.run("g++ -g -c k.cpp")[0] != before


def test_the_flags_of_condas_pythons_do_not_split_the_cache(compilers):
    write(compilers.source, {"k.cpp": "int n;", "py1/ld": "1", "py2/ld": "2"})
    first, second = (
        f"g++ -g -B py{number} -fdebug-prefix-map=/no/such/{number}=/src -c k.cpp"
        for number in "12"
    )
    compilers.run(first)
    assert compilers.run(second) == (compilers.run(second, cache=False)[0], "hit")
    assert compilers.run(f"{second} -fdebug-prefix-map=$PWD=/src")[1] == "miss"


def test_only_one_shard_compiles_the_bindings_and_all_compile_other_host_files(compilers):
    files = {"tool.cpp": "int compiled;", "bindings.cpp": '#include "inc/Python.h"'}
    write(compilers.source, files | {"inc/Python.h": "int compiled;"})
    spec = compilers.specs[True]
    Path(spec.scratch, "kernels.json").write_text("[]")
    shards_that_compiled = Counter()
    for number in (1, 2):
        spec.selected_shard = Shard(number, 2)
        for name in files:
            shards_that_compiled[name] += b"compiled" in compilers.run(f"g++ -c {name}")[0]
    assert shards_that_compiled == {"tool.cpp": 2, "bindings.cpp": 1}


def test_a_folder_of_programs_is_an_input(compilers):
    write(compilers.source, {"k.cpp": "int n;", "compat/README": ""})
    assert [compilers.run("g++ -B compat -c k.cpp")[1] for _ in "12"] == ["miss", "hit"]
    write(compilers.source, {"compat/as": '#!/bin/sh\nexec as --defsym extra=1 "$@"'})
    assert b"extra" in compilers.run("g++ -B compat -c k.cpp")[0]


@pytest.mark.parametrize("folder", ["built", "inc"])
def test_a_precompiled_header_is_an_input(compilers, folder):
    write(compilers.source, {"k.cpp": '#include "a.h"\nint value() { return VALUE; }'})
    compilers.change(f"mkdir built inc; {ONE} inc/a.h")
    command = "g++ -Ibuilt -Iinc -c k.cpp"
    before, _ = compilers.run(command)
    compilers.change(f"{TWO} b.h; g++ -x c++-header b.h -o {folder}/a.h.gch")
    assert before != compilers.run(command)[0] == compilers.run(command, cache=False)[0]


def test_a_host_file_with_debug_information_is_the_same_from_any_build_folder(compilers):
    write(compilers.source, {"k.cpp": "int n;"})
    command = f"g++ -g -c {compilers.source}/k.cpp"
    first, second = (compilers.run(command, cwd=folder) for folder in ("a", "b"))
    assert second == (first[0], "hit")
    assert compilers.run(command, cache=False, cwd="c")[0] == first[0]


@pytest.mark.parametrize("kind", COMPILERS)
def test_the_date_is_an_input_only_where_it_is_used(compilers, kind):
    write(compilers.source, {"plain.cpp": "int n;", "dated.cpp": "const char *day = __DATE__;"})
    for name, later in (("plain.cpp", "hit"), ("dated.cpp", "miss")):
        command = f"{COMPILERS[kind]} -c {name}"
        assert compilers.run(command)[1] == "miss"
        assert compilers.run(command, SOURCE_DATE_EPOCH="999999")[1] == later


@pytest.mark.parametrize("edited", ["wrapper", "flags"])
@pytest.mark.parametrize("command", [f"{NVCC} -ccbin ./wrapper -x cu", "$CXX"])
def test_a_compiler_of_the_projects_is_an_input(compilers, command, edited):
    script = f'#!/bin/sh\nexec g++ "$@" $(cat {compilers.source}/flags) -fno-pic'
    files = {"k.cpp": "int g; int f(int n) { return n * g; }", "wrapper": script, "flags": "-O0"}
    wrapper = str(write(compilers.source, files) / "wrapper")
    before, _ = compilers.run(f"{command} -c k.cpp", CXX=wrapper)
    compilers.change(f"sed -i 's/O0/O2/; s/fno-pic/ffunction-sections/' {edited}")
    assert compilers.run(f"{command} -c k.cpp", CXX=wrapper)[0] != before


NAMELESS = "namespace { __global__ void k() {} struct R { R() { k<<<1, 1>>>(); } } registered; }"
KERNEL = """
    #include <common.h>
    #if __CUDA_ARCH__ == 900
    #include <hopper only.h>
    #endif
    namespace { __global__ void k(int *out) { *out = VALUE; } }
    void launch() { k<<<1, 1>>>(nullptr); }
    """


@pytest.fixture
def kernel(compilers):
    files = {"k.cu": KERNEL, "inc/common.h": "#define VALUE 1", "inc/hopper only.h": ""}
    return write(compilers.source, files)


@pytest.mark.parametrize("flags", ["-O2", "-g", "-lineinfo", "-rdc=true"])
def test_another_pythons_folders_do_not_matter(compilers, kernel, flags):
    write(kernel, {"py311/Python.h": "", "py312/Python.h": "", "b/rsp": f'-I"{kernel}/py312"'})
    command = f"{NVCC} {flags} -I{kernel}/inc -c {kernel}/k.cu"
    first = compilers.run(f"{command} -I{kernel}/py311", cwd="a")
    second = compilers.run(f"{command} --options-file rsp -t4 -MF k.d", cwd="b")
    assert (first[1], second[1]) == ("miss", "hit")
    assert first[0] == second[0] == compilers.run(command, cache=False, cwd="c")[0]
    assert "inc/hopper\\ only.h" in (kernel / "b/k.d").read_text()


def test_a_device_link_is_the_same_from_any_build_folder(compilers, kernel):
    compile_ = f"{NVCC} -g -rdc=true -I{kernel}/inc -c {kernel}/k.cu -o k.o"
    libraries = {"LIBRARY_PATH": f"{compilers.base['CUDA_HOME']}/lib64"}
    command = f"{compile_} && {NVCC} -g -dlink k.o"
    first, second = (compilers.run(command, cwd=folder, **libraries)[0] for folder in "ab")
    assert first == second


def test_each_python_keeps_the_object_that_read_its_header(compilers, kernel):
    write(kernel, {"py311/common.h": "#define VALUE 11", "py312/common.h": "#define VALUE 12"})
    runs = [compilers.run(f"{NVCC} -I{each} -Iinc -c k.cu") for each in ("py311", "py312") * 2]
    assert [cache for _, cache in runs] == ["miss", "miss", "hit", "hit"]
    assert runs[0][0] == runs[2][0] != runs[1][0] == runs[3][0]


@pytest.mark.parametrize(
    "variable", [{"NVCC_APPEND_FLAGS": "-lineinfo"}, {"PTXAS_FLAGS": "-O0"}, {"CPATH": "more"}]
)
def test_a_variable_that_a_pass_reads_is_an_input(compilers, kernel, variable):
    write(kernel, {"more/common.h": "#define VALUE 2"})
    command = f"{NVCC} -isystem inc -c k.cu"
    before, _ = compilers.run(command)
    assert compilers.run(command, UNRELATED="1") == (before, "hit")
    assert compilers.run(command, **variable)[0] != before


@pytest.mark.parametrize(
    "flags", ["--keep", "-arch=native", "-Xcompiler --coverage", "-DWHEN=__TIMESTAMP__"]
)
def test_a_command_with_other_outputs_or_unseen_inputs_is_not_kept(compilers, kernel, flags):
    assert compilers.run(f"{NVCC} {flags} -Iinc -c k.cu")[1] == "uncacheable"


def test_a_compile_for_the_native_cpu_hits_only_on_the_same_cpu(compilers, kernel, monkeypatch):
    write(kernel, {"host.c": "int host;"})
    for command in (f"{NVCC} -Xcompiler=-march=native -Iinc -c k.cu", "cc -march=native -c host.c"):
        first, _ = compilers.run(command)
        assert compilers.run(command) == (first, "hit")

    def keys():
        nvcc = NvccCommand(["-Xcompiler=-march=native", "-c", "k.cu"])
        host = host_files.extra_key(
            "cc", ["-march=native", "-c", str(kernel / "host.c")], "", False
        )
        return objects.command_key(nvcc, "", shared=True), host

    here = keys()
    write(kernel, {"cpuinfo": "model\t: 1\nflags\t: sse2\n"})
    monkeypatch.setattr(native_cpu, "_CPU_INFO", kernel / "cpuinfo")
    assert all(ours != other for ours, other in zip(here, keys(), strict=True))


def test_a_damaged_entry_is_a_miss(compilers, kernel):
    command = f"{NVCC} -Iinc -c k.cu"
    first = compilers.run(command)
    for entry in Path(compilers.specs[True].scratch).glob("store/*/*/*"):
        entry.write_bytes(entry.read_bytes()[:-3])
    assert compilers.run(command) == first


@pytest.mark.parametrize(
    "command",
    [
        "-G -c k.cu",
        "-lineinfo -c k.cu",
        "-shared -Xcompiler -fPIC -rdc=true k.cu",
        "-c nameless.cu",
    ],
)
def test_nvcc_gives_the_same_bytes_twice(compilers, kernel, command):
    write(kernel, {"nameless.cu": NAMELESS})
    libraries = {"LIBRARY_PATH": f"{compilers.base['CUDA_HOME']}/lib64"}
    first = compilers.run(f"{NVCC} -Iinc {command}", False, **libraries)
    compilers.change("touch -d 2020-01-01 k.cu inc/*")
    assert compilers.run(f"{NVCC} -Iinc {command}", False, **libraries) == first


@pytest.mark.parametrize("name", ["k.cpp", "k.C", "k.c++"])
def test_nvcc_gets_a_fixed_seed_for_every_source_suffix(compilers, name):
    write(compilers.source, {name: NAMELESS})
    command = f"{NVCC} -x cu -c {name}"
    assert compilers.run(command, cache=False) == compilers.run(command, cache=False)
