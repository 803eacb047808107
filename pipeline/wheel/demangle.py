"""Kernels' names as their authors wrote them."""

import ctypes
import re
from collections.abc import Callable
from functools import cache, lru_cache

_LONGEST = 120
# CUB and Thrust put the build's list of archs into a namespace that nobody writes.
_UNWRITTEN = re.compile(r"\(anonymous namespace\)::|_GLOBAL__N\w*::|\w+_SM_[0-9_]+\w*::")


@lru_cache(maxsize=1 << 16)
def plain_name(symbol: str) -> str:
    """`flash::fwd` for `void flash::fwd<128>(Params)`: no template arguments and no parameters."""
    symbol = _without_prefix(symbol)
    start = re.match(r"_Z(N?)L?(?=[1-9])", symbol)
    if not start:
        return symbol
    parts, rest = [], symbol[start.end() :]
    while length := re.match(r"L?([1-9][0-9]{0,3})", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:] if start[1] else ""
    return _UNWRITTEN.sub("", "::".join(parts)) or symbol


def demangle(symbol: str) -> str:
    """`flash::fwd<128>`; the plain name alone where the arguments would fill the screen."""
    symbol = _without_prefix(symbol)
    # Each back-reference can double the text, and the C++ runtime sets no limit.
    small = len(symbol) < 1000 and len(re.findall(r"[ST][0-9A-Z]*_", symbol)) <= 24
    runtime = _runtime() if small and symbol.startswith("_Z") else None
    text = runtime(symbol) if runtime else None
    if text:
        text = _UNWRITTEN.sub("", text).removeprefix("void ")
        depth = 0
        for at, character in enumerate(text):
            depth += (character == "<") - (character == ">")
            if character == "(" and depth == 0:
                text = text[:at]
                break
    return text if text and len(text) <= _LONGEST else plain_name(symbol)[:_LONGEST]


def _without_prefix(symbol: str) -> str:
    """With -rdc, nvcc puts a static kernel's file in front of its name."""
    return symbol[max(symbol.find("_Z"), 0) :] if symbol.startswith("__nv_static_") else symbol


@cache
def _runtime() -> Callable[[str], str | None] | None:
    """The C++ runtime's own demangler, where the machine has one."""
    for name in ("libstdc++.so.6", "libc++abi.dylib"):
        try:
            function = ctypes.CDLL(name)["__cxa_demangle"]
        except (OSError, AttributeError):
            continue
        function.restype = ctypes.c_void_p
        break
    else:
        return None

    def call(symbol: str) -> str | None:
        address = function(symbol.encode(), None, None, None)
        if not address:
            return None
        text = ctypes.string_at(address).decode(errors="replace")
        ctypes.CDLL(None).free(ctypes.c_void_p(address))
        return text

    return call
