"""Build every kernel in ``_ext/`` once for each instruction set of the platform.

``xmodal._kernels`` picks the widest build that the CPU runs. ``XMODAL_THIS_CPU=1`` builds only that
one. ``XMODAL_CHECKED=1`` turns on Cython's bounds checks and AddressSanitizer.
"""

import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("XMODAL_CHECKED") == "1"
GENERATED = Path("build", "checked" if CHECKED else "cython")
# Cython's support code, most of what a kernel would otherwise compile, is built once.
SUPPORT = "xmodal._kernels.portable._support"
MSVC = sys.platform == "win32"

# No -ffast-math: the kernels rely on IEEE rounding, and it would change the process's FPU mode.
# -fopenmp-simd only lets marked loops sum in vector lanes: it links no library.
FLAGS = (
    ["/O2"] if MSVC else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"]
)
SANITIZER = ["-fsanitize=address", "-g"] if CHECKED else []
VARIANTS = {"portable": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    AVX512 = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
    VARIANTS["avx2"] = ["/arch:AVX2"] if MSVC else ["-mavx2", "-mfma", "-mf16c"]
    VARIANTS["avx512"] = ["/arch:AVX512"] if MSVC else ["-mfma", "-mf16c", *AVX512]


def widest_here() -> str:
    """The variant that this CPU runs, from the macros that the compiler defines for it."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    probe = [*compiler, "-march=native", "-dM", "-E", "-x", "c", os.devnull]
    macros = subprocess.run(probe, capture_output=True, text=True, check=True).stdout
    needs = {
        variant: [f"__{flag[2:].upper()}__ " for flag in flags if "=" not in flag]
        for variant, flags in VARIANTS.items()
    }
    return [variant for variant in needs if all(name in macros for name in needs[variant])][-1]


if os.environ.get("XMODAL_THIS_CPU") == "1" and len(VARIANTS) > 1 and not MSVC:
    BUILT = [widest_here()]
else:
    BUILT = list(VARIANTS)


def headers_of(source: Path) -> list[str]:
    """The headers in ``_ext/`` that a C file includes, directly or not."""
    names = re.findall(r'#include "(\w+\.h)"', source.read_text("utf-8"))
    own = [path for name in names if (path := Path("_ext", name)).exists()]
    return [header for path in own for header in (path.as_posix(), *headers_of(path))]


def variant_extension(kernel: Extension, variant: str) -> Extension:
    """The kernel compiled for one instruction set, from a source file of its own."""
    name = kernel.name.rpartition(".")[2]
    source = GENERATED / variant / f"{name}.c"
    if not source.exists():
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(f'#include "../_ext/{name}.c"\n')
    return Extension(
        f"xmodal._kernels.{variant}.{name}",
        [source.as_posix()],
        depends=kernel.sources + headers_of(Path(kernel.sources[0])),
        include_dirs=["_ext"],
        extra_compile_args=FLAGS + VARIANTS[variant] + SANITIZER,
        extra_link_args=SANITIZER,
    )


sources = sorted(Path("_ext").glob("*.pyx"))
support, *kernels = cythonize(
    [
        Extension(SUPPORT, [], extra_compile_args=[] if MSVC else ["-O1", "-g0"]),
        *(Extension(f"xmodal._kernels.{path.stem}", [path.as_posix()]) for path in sources),
    ],
    shared_utility_qualified_name=SUPPORT,
    # Only a forked worker does not run this file again.
    nthreads=os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0,
    build_dir=str(GENERATED),
    include_path=["_ext"],
    compiler_directives={
        "language_level": 3,
        "boundscheck": CHECKED,
        "initializedcheck": CHECKED,
        "wraparound": False,
        "cdivision": True,
    },
)
setup(
    ext_modules=[
        support,
        *(
            variant_extension(kernel, variant)
            for kernel in kernels
            for variant in (["portable"] if kernel.name.endswith(".cpu") else BUILT)
        ),
    ],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
