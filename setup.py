"""Build every kernel in ``_ext/`` once for each instruction set of the platform.

``xmodal._kernels`` picks the widest build that the CPU runs. ``XMODAL_CHECKED=1`` turns on
Cython's bounds checks and AddressSanitizer.
"""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("XMODAL_CHECKED") == "1"
GENERATED = Path("build", "checked" if CHECKED else "cython")
MSVC = sys.platform == "win32"

# No -ffast-math: the kernels rely on IEEE rounding, and it would change the process's FPU mode.
FLAGS = ["/O2"] if MSVC else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"]
SANITIZER = ["-fsanitize=address", "-g"] if CHECKED else []
VARIANTS = {"portable": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    AVX512 = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
    VARIANTS["avx2"] = ["/arch:AVX2"] if MSVC else ["-mavx2", "-mfma"]
    VARIANTS["avx512"] = ["/arch:AVX512"] if MSVC else ["-mfma", *AVX512]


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
        depends=kernel.sources,
        include_dirs=["_ext"],
        extra_compile_args=FLAGS + VARIANTS[variant] + SANITIZER,
        extra_link_args=SANITIZER,
    )


kernels = cythonize(
    [Extension(f"xmodal._kernels.{p.stem}", [p.as_posix()]) for p in Path("_ext").glob("*.pyx")],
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
        variant_extension(kernel, variant)
        for kernel in kernels
        for variant in (["portable"] if kernel.name.endswith(".cpu") else VARIANTS)
    ],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
