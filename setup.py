"""Build every kernel in ``_ext/`` once for each instruction set of the platform.

``xmodal._kernels`` picks the widest build that the CPU runs. On x86, ``XMODAL_THIS_CPU=1`` builds
only that one. ``XMODAL_CHECKED=1`` turns on Cython's bounds checks and AddressSanitizer.
"""

import multiprocessing
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

CHECKED = os.environ.get("XMODAL_CHECKED") == "1"
GENERATED = Path("build", "checked" if CHECKED else "cython")
# Cython's support code, most of what a kernel would otherwise compile, is built once.
SUPPORT = "xmodal._kernels.portable._support"

# No -ffast-math: the kernels rely on IEEE rounding, and it would change the process's FPU mode.
# -fopenmp-simd only lets marked loops sum in vector lanes: it links no library.
FLAGS = ["-O3", "-g0", "-fwrapv", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"]
SANITIZER = ["-fsanitize=address", "-g"] if CHECKED else []
VARIANTS = {"portable": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    AVX512 = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
    VARIANTS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    VARIANTS["avx512"] = ["-mfma", "-mf16c", *AVX512]
elif sysconfig.get_platform().endswith(("aarch64", "arm64", "universal2")):
    VARIANTS["neon"] = ["-DXMODAL_NEON"]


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


if os.environ.get("XMODAL_THIS_CPU") == "1" and "avx2" in VARIANTS and sys.platform != "win32":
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


class BuildKernels(build_ext):
    """On Windows, clang-cl takes the place of cl.exe, which has no vector types or assembly."""

    def build_extensions(self) -> None:
        self.parallel = os.cpu_count()  # an editable install would forget it as an option
        if self.compiler.compiler_type == "msvc":
            self.use_clang_cl()
        super().build_extensions()

    def use_clang_cl(self) -> None:
        compiler = self.compiler
        if not compiler.initialized:
            compiler.initialize()
        # Visual Studio's own PATH, and where LLVM's installer puts it.
        places = [compiler._paths, os.path.expandvars(r"%ProgramFiles%\LLVM\bin")]
        compiler.cc = shutil.which("clang-cl", path=os.pathsep.join(places))
        if not compiler.cc:
            raise PlatformError(
                "Building xmodal on Windows needs clang-cl, as Microsoft's compiler cannot build "
                "its kernels. Add 'C++ Clang Compiler for Windows' in the Visual Studio Installer, "
                "or run 'winget install LLVM.LLVM'. A wheel needs no compiler."
            )
        # Given with -I, Visual Studio's immintrin.h would hide that of Clang.
        system, type(compiler).include_dirs = type(compiler).include_dirs, []
        compiler.compile_options.remove("/GL")  # which clang-cl warns of
        for extension in self.extensions:
            flags = [f"/clang:{flag}" for flag in extension.extra_compile_args]
            extension.extra_compile_args = flags + [f"/imsvc{folder}" for folder in system]


sources = sorted(Path("_ext").glob("*.pyx"))
support, *kernels = cythonize(
    [
        Extension(SUPPORT, [], extra_compile_args=["-O1", "-g0"]),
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
    cmdclass={"build_ext": BuildKernels},
)
