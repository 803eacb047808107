"""Verified, dated CUDA, CPU and macOS wheel releases from one short recipe.

The names in `__all__` are the public API; every module below this one is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.api import verify
    from pipeline.errors import PipelineError, UsageError
    from pipeline.gate.findings import Finding
    from pipeline.gate.report import Report

__all__ = ["Finding", "PipelineError", "Report", "UsageError", "verify"]

# Imported on first use, so that the command starts quickly.
_MODULE_OF = {
    "Finding": "gate.findings",
    "PipelineError": "errors",
    "Report": "gate.report",
    "UsageError": "errors",
    "verify": "api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(f"pipeline.{_MODULE_OF[name]}"), name)
