"""The hand-written headers. They are pasted into each kernel, so that CuPy's cache keys on them."""

from __future__ import annotations

import functools
import re

from opgen.runtime.folders import folder_of

_COMPLEX_DEFINITION = re.compile(r"OG_COMPLEX\((\w+)\)\n|complex<R> og_(\w+)\(")


@functools.cache
def template(path: str) -> str:
    return (folder_of("opgen.templates") / path).read_text(encoding="utf-8")


def headers_for(code: str) -> str:
    """The headers that `code` uses. Each has a guard, so that kernels can share a unit."""
    paths = ["cuda/math.cuh", "cuda/storage.cuh"]
    if "og_polygamma(" in code or "OG_SPECIAL(" in code:
        paths += ["native/math/polygamma.h", "cuda/polygamma.cuh"]
    if "OG_SPECIAL(" in code:
        paths += ["native/math/special.h", "cuda/special.cuh"]
    if "og_draw<" in code:
        paths.append("cuda/random.cuh")
    if "og_plan<" in code or "complex<" in code:
        paths.append("cuda/rows.cuh")
    if "complex<" in code:
        paths.append("cuda/complex.cuh")
    return "".join(map(_guarded, paths))


def check_complex(body: str) -> None:
    defined = {a or b for a, b in _COMPLEX_DEFINITION.findall(template("cuda/complex.cuh"))}
    if missing := sorted(set(re.findall(r"\bog_(\w+)\(", body)) - defined - {"where"}):
        raise TypeError(f"the cupy back end has no complex {', '.join(missing)}")


def _guarded(path: str) -> str:
    guard = "OG_PASTED_" + re.sub(r"\W", "_", path).upper()
    return f"#ifndef {guard}\n#define {guard}\n{template(path)}\n#endif\n"
