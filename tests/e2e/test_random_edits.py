"""After each of a series of random edits, the cached build equals the one with no cache."""

import random

import pytest

from tests.support.builds import PURE
from tests.support.python_headers import (
    HEADERS,
    HIDDEN_USE,
    OTHER_KERNELS,
    SAME_KERNELS,
    include_flags,
)

INPUTS = """
    #include <shared.h>
    #include "linked.h"
    #include "blob.fatbin.c"
    #if __has_include("./later.h")
    #include "./later.h"
    #else
    #define LATER 0
    #endif
    #define SUM (SHARED + LINKED + BLOB + LATER + FLAG + OWN + __LINE__)
    """
FILES = {
    "kernel.cu": f"""
    #define OWN 1
    {INPUTS}
    namespace {{ __global__ void scale(float *x) {{ *x *= SUM; }} }}
    extern "C" void launch() {{ scale<<<1, 1>>>(nullptr); }}
    #ifndef __CUDA_ARCH__
    asm(".data\\n.incbin \\"kernel.bin\\"\\n.text");
    #endif
    """,
    "host.cpp": f"""
    #define OWN 1
    {INPUTS}
    extern "C" int sum() {{ return SUM + __builtin_LINE(); }}
    """,
    "data.c": 'asm(".data\\n.incbin \\"host.bin\\"\\n.text");',
    "second/shared.h": "#define SHARED 1",
    "one.h": "#define LINKED 1",
    "other.h": "#define LINKED 2",
    "blob.fatbin.c": "#define BLOB 1",
    "kernel.bin": "1",
    "host.bin": "1",
    "flags": "-O1",
    "hook": """
    #!/bin/sh -e
    common="-Ifirst -isystem second -DFLAG=$FLAG $DEBUG -c"
    out=$PIPELINE_BUILD_DIR
    nvcc $PIPELINE_GENCODE $common -Xcompiler -fPIC --options-file flags kernel.cu -o $out/kernel.o
    c++ $common -fPIC $(cat flags) host.cpp -o $out/host.o
    cc -c data.c -o $out/data.o
    nvcc $PIPELINE_GENCODE -shared $out/*.o -o tiny/lib.so
    """,
}
PYTHON_HOOK = f"""
    #!/bin/sh -e
    nvcc $PIPELINE_GENCODE {include_flags("$IMITATED")} --expt-relaxed-constexpr \\
        --extended-lambda -Xcompiler -fPIC -c kernel.cu -o $PIPELINE_BUILD_DIR/kernel.o
    c++ -shared $PIPELINE_BUILD_DIR/kernel.o -lcudart_static -lrt -ldl -lpthread -o tiny/lib.so
    """
RECIPE = """
    source: .
    python: 3.11
    before-build: ./hook
    flavors: {linux-cuda: {cuda: 13.0, archs: 90}}
    """


class Editor:
    """Values come from a small range, so that a project often returns to a state that is cached."""

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.env = {"FLAG": "1"}
        self.edits = [self.source, self.header, self.link, self.flag, self.variable, self.new_file]

    def _pick(self, *choices):
        return self.random.choice(choices)

    def source(self):
        name = self._pick("kernel.cu", "host.cpp")
        text = FILES[name].replace("OWN 1", f"OWN {self._pick(1, 2)}")
        self.project.write(
            {name: text.replace("#define SUM", self._pick("", "\n") + "#define SUM")}
        )

    def header(self):
        name = self._pick("second/shared.h", "one.h", "blob.fatbin.c", "kernel.bin", "host.bin")
        self.project.write({name: FILES[name].replace("1", self._pick("1", "3", "4"))})

    def link(self):
        (self.project.root / "linked.h").unlink(missing_ok=True)
        (self.project.root / "linked.h").symlink_to(self._pick("one.h", "other.h"))

    def flag(self):
        self.project.write({"flags": self._pick("-O0", "-O1", "-O2", "-O1 -g")})

    def variable(self):
        name, value = self._pick(
            ("FLAG", self._pick("1", "2")),
            ("DEBUG", self._pick("", "-g")),
            ("NVCC_APPEND_FLAGS", self._pick("", "-lineinfo", "-rdc=true")),
            ("PTXAS_FLAGS", self._pick("", "-O0")),
        )
        self.env[name] = value

    def new_file(self):
        name, macro = self._pick(("later.h", "LATER"), ("first/shared.h", "SHARED"), ("x.h", "X"))
        if (self.project.root / name).exists():
            (self.project.root / name).unlink()
        else:
            self.project.write({name: f"#define {macro} {self._pick(5, 6)}"})


class PythonEditor:
    """Switches between two imitated Pythons, and between files that share more or less of them."""

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.env = {"IMITATED": "3.11"}
        self.edits = [self.kernels, self.python]

    def kernels(self):
        sources = self.random.choice([SAME_KERNELS, OTHER_KERNELS | HIDDEN_USE])
        self.project.write({"kernel.cu": self.random.choice(list(sources.values()))})

    def python(self):
        self.env["IMITATED"] = "3.12" if self.env["IMITATED"] == "3.11" else "3.11"


def compare_after_each_edit(project, editor, rounds):
    """Return the number of different wheels, and the number of hits."""

    def build(*flags):
        job = project.build("--date", "20260614", *flags, env=editor.env)
        return job["wheels"][0]["sha256"], job["compile"]["hits"]

    wheels, hits = {build()[0]}, 0
    for number in range(rounds):
        for edit in editor.random.sample(editor.edits, len(editor.edits)):
            edit()
            cached, found = build()
            assert cached == build("--no-cache")[0], f"after {edit.__name__} in round {number}"
            wheels.add(cached)
            hits += found
    print(f"{len(wheels)} different wheels, {hits} hits")
    return len(wheels), hits


@pytest.mark.parametrize(("seed", "rounds"), [(1, 1), pytest.param(2, 25, marks=pytest.mark.slow)])
def test_the_cached_build_is_the_uncached_one(project, seed, rounds):
    project.write(PURE | FILES)
    project.set_recipe(RECIPE)
    editor = Editor(project, seed)
    editor.link()
    wheels, hits = compare_after_each_edit(project, editor, rounds)
    assert wheels > rounds
    assert hits >= rounds


@pytest.fixture
def extension(project):
    project.write(PURE | HEADERS | {"hook": PYTHON_HOOK, "kernel.cu": SAME_KERNELS["bindings"]})
    project.set_recipe(RECIPE)
    return project


@pytest.mark.parametrize(("seed", "rounds"), [(1, 1), pytest.param(2, 10, marks=pytest.mark.slow)])
def test_a_build_that_shares_passes_between_pythons_is_the_uncached_one(extension, seed, rounds):
    wheels, _ = compare_after_each_edit(extension, PythonEditor(extension, seed), rounds)
    # Many of these files give the same wheel for both Pythons, and a file may be chosen twice.
    assert wheels > max(1, rounds // 2)


def test_the_record_names_a_file_that_was_compiled_without_python(extension):
    extension.write({"kernel.cu": SAME_KERNELS["no-bindings"]})
    _, record = extension.built(env={"IMITATED": "3.11"})
    assert record["toolchain"]["compiled_without_python"] == ["kernel.cu"]
    extension.set_recipe(RECIPE + "share-across-pythons: false")
    _, record = extension.built(env={"IMITATED": "3.11"})
    assert record["toolchain"]["compiled_without_python"] == []
