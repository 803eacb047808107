"""A binding may leave a symbol undefined only if the core that it needs exports that symbol."""

from dataclasses import replace

from pipeline.build.needed_wheels import find_symbols_from_parts
from pipeline.gate.verify import verify_wheel
from pipeline.plan.expectation import Expectation
from tests.support.binaries import gcc_library
from tests.support.releases import write_wheel


def test_only_the_symbols_that_the_core_lacks_are_reported(tmp_path):
    def wheel(name, code):
        library = gcc_library("libk.so", code)
        tag = "py3-none-manylinux_2_17_x86_64"
        return write_wheel(tmp_path, name, "1.0", tag, "", library=library)

    core = wheel("core", "int in_core(void) { return 1; } int unused(void) { return 2; }")
    binding = wheel("binding", "int in_core(), lost(); int f() { return in_core() + lost(); }")
    symbols = find_symbols_from_parts(binding, [core])
    assert symbols == ("in_core",)

    expectation = Expectation(symbols_from_parts=frozenset(symbols))
    [finding] = verify_wheel(binding, expectation).findings
    assert (finding.severity, finding.message.rpartition("\n")[2]) == ("error", "undefined: lost")
    [finding] = verify_wheel(binding, replace(expectation, symbols_from_parts=None)).findings
    assert (finding.severity, "unchecked" in finding.message) == ("warning", True)
