"""The gate's rules.

A rule is a function that takes a Subject and yields a Finding for each problem. It reads no files
and runs no programs. Its docstring describes the real failure that it prevents. For a short
example, see `cpu_baseline` in `linux.py`.

To add a rule called `my-rule`:

1. Write `my_rule(subject)` in the module of this folder that fits best, or in a new one. Give
   "my-rule" as the `rule` of its findings. For Linux, `libraries.py` is about the libraries that a
   binary loads, and `linux.py` is about the binary's own settings.
2. Add the function to RULES below.
3. Add "my-rule" at the same position to RULE_NAMES in `pipeline/recipe/gate.py`, so that a recipe
   can waive it. Then update the schema: `.venv/bin/python scripts/write_reference.py`.
4. Add a row to `docs/reference/rules.md`. A test fails if you miss step 3 or 4.
5. Add a test in `tests/gate/`. The `gate` fixture packs your files into a wheel and checks it; its
   docstring shows how to test a waiver. Check which other rules fail your example too, and whether
   their advice is right for it.

If the rule needs a new fact about a wheel, add it to `pipeline/wheel/facts.py`, and read it in
`pipeline/wheel/`.

When you write a finding:

- Use "error" only if some user will certainly fail. Use "warning" if they might, and "note" for
  something that the gate cannot check. If the package's own code could work around the problem,
  give `subject.error_with_recipe` as the severity. That is "error" only with a recipe.
- Start the message with the file's name. Findings that differ only in that name are shown as one.
- In `fix`, say what to do next.

You do not need to handle waivers. They are applied to the findings of every rule.
"""

from collections.abc import Callable, Iterable

from pipeline.gate.findings import Finding
from pipeline.gate.rules import (
    archive,
    archs,
    cuda_version,
    device_code,
    driver,
    glibc,
    libraries,
    linux,
    macos,
    recipe,
    symbols,
    tags,
    torch,
)
from pipeline.gate.subject import Subject

RULES: tuple[Callable[[Subject], Iterable[Finding]], ...] = (
    archs.arch_missing,
    device_code.no_device_code,
    driver.driver,
    cuda_version.cuda_major,
    libraries.unresolved_library,
    symbols.undefined_symbol,
    driver.vendored_driver,
    linux.runpath,
    torch.torch_abi,
    glibc.glibc,
    tags.tag,
    linux.exec_stack,
    linux.page_size,
    linux.static_tls,
    linux.cpu_baseline,
    macos.macos_path,
    macos.macos_target,
    macos.macos_signature,
    archive.archive,
    archive.record,
    archive.damaged_binary,
    archive.size,
    recipe.version,
    recipe.feature,
)
"""Every rule. A report lists the findings of each severity in this order."""
