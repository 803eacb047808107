"""Turn mangled kernel names back into the names in the source code."""

import ctypes
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

_MAX_NAME_LENGTH = 120
_MAX_SYMBOL_LENGTH = 1000
_MAX_BACK_REFERENCES = 24
# These namespaces have no name in the source. The last form comes from CUB and Thrust, which put
# the build's list of archs into a namespace.
_GENERATED_NAMESPACES = re.compile(r"\(anonymous namespace\)::|_GLOBAL__N\w*::|\w+_SM_[0-9_]+\w*::")


@lru_cache(maxsize=1 << 16)
def plain_name(symbol: str) -> str:
    """Return a kernel's name without its template arguments and parameters.

    The symbol of `void flash::fwd<128>(Params)` gives `flash::fwd`.
    """
    symbol = _remove_file_prefix(symbol)
    prefix = re.match(r"_Z(N?)L?(?=[1-9])", symbol)
    if not prefix:
        return symbol
    is_nested = bool(prefix[1])
    # Each part is its length and then its text: `5flash3fwd`. Only a nested name has several.
    parts = []
    rest = symbol[prefix.end() :]
    while length := re.match(r"L?([1-9][0-9]{0,3})", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        if not is_nested:
            break
        rest = rest[end:]
    return _GENERATED_NAMESPACES.sub("", "::".join(parts)) or symbol


def demangle(symbol: str) -> str:
    """Return a kernel's name with its template arguments, such as `flash::fwd<128>`.

    Return the plain name instead if the result would be too long, or if demangling fails.
    """
    symbol = _remove_file_prefix(symbol)
    signature = _demangle_with_runtime(symbol)
    if signature:
        signature = _GENERATED_NAMESPACES.sub("", signature).removeprefix("void ")
        name = _remove_parameters(signature)
        if 0 < len(name) <= _MAX_NAME_LENGTH:
            return name
    return plain_name(symbol)[:_MAX_NAME_LENGTH]


def _remove_file_prefix(symbol: str) -> str:
    """Remove the file name that nvcc puts before a static kernel's symbol when it uses -rdc."""
    if symbol.startswith("__nv_static_") and "_Z" in symbol:
        return symbol[symbol.index("_Z") :]
    return symbol


def _remove_parameters(signature: str) -> str:
    """Cut the signature at the first `(` that is outside the template arguments."""
    depth = 0
    for index, character in enumerate(signature):
        if character == "<":
            depth += 1
        elif character == ">":
            depth -= 1
        elif character == "(" and depth == 0:
            return signature[:index]
    return signature


def _demangle_with_runtime(symbol: str) -> str | None:
    """Return the full signature from the C++ runtime, or None if that fails or is unsafe."""
    if not symbol.startswith("_Z") or len(symbol) >= _MAX_SYMBOL_LENGTH:
        return None
    # Each back-reference can double the length of the result, and the C++ runtime sets no limit.
    if len(re.findall(r"[ST][0-9A-Z]*_", symbol)) > _MAX_BACK_REFERENCES:
        return None
    cxa_demangle = _load_cxa_demangle()
    if cxa_demangle is None:
        return None
    address = cxa_demangle(symbol.encode(), None, None, None)
    if not address:
        return None
    signature = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return signature


@cache
def _load_cxa_demangle() -> Callable[..., Any] | None:
    """Return the C++ runtime's demangler, or None if this machine has no C++ runtime."""
    for library in ("libstdc++.so.6", "libc++abi.dylib"):
        try:
            function = ctypes.CDLL(library)["__cxa_demangle"]
        except (OSError, AttributeError):
            continue
        function.restype = ctypes.c_void_p
        return function
    return None
