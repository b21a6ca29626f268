# 64-bit Windows, in Wine. `run` says what this file must define.
#
# setup.py builds as it does on Windows: through setuptools' MSVC class, with clang-cl, and with no
# compiler-rt. Microsoft's headers and linker are not free, so Wine's and lld-link stand in for them.
llvm=/usr/lib/llvm-19/bin # as in Visual Studio 2022
wine_libraries=/usr/lib/x86_64-linux-gnu/wine/x86_64-windows
debian_compilers=(clang-19 lld-19 libwine-dev)
debian_emulator=(wine wine64)
conda_platform=win-64
pip_platforms=(win_amd64)
extras=all
# pip reads markers as on Linux. So it would leave out colorama and tzdata, and give torch CUDA.
requirements=(colorama networkx pip polars protobuf pytest-benchmark sympy "transformers>=5.27" tzdata)
without_dependencies=(torch==2.13.0)
site_packages="$prefix/Lib/site-packages"
studio="$place/studio"
build_environment=(
    _PYTHON_HOST_PLATFORM=win-amd64
    SETUPTOOLS_EXT_SUFFIX=".cp${version/./}-win_amd64.pyd"
    DIST_EXTRA_CONFIG="$studio/setup.cfg"
    DISTUTILS_USE_SDK=1
    PATH="$studio:$PATH"
    INCLUDE="$studio:/usr/include/wine/wine/msvcrt:/usr/include/wine/wine/windows"
)

# What setuptools would find in Visual Studio.
prepare_compiler() {
    mkdir -p "$studio"
    printf '[build]\ncompiler = msvc\n' > "$studio/setup.cfg"
    echo '#error "Like the immintrin.h of Visual Studio, this must not hide that of Clang."' \
        > "$studio/immintrin.h"
    # Wine has no stack cookies and no _abs64.
    cat > "$studio/clang-cl" <<END
#!/bin/sh
exec $llvm/clang --driver-mode=cl --target=x86_64-pc-windows-msvc /GS- /D_abs64=llabs \\
    /X "-I$prefix/include" "\$@"
END
    cat > "$studio/link.exe" <<END
#!/bin/sh
exec $llvm/lld-link "\$@" /MANIFEST:NO /NODEFAULTLIB:msvcrt /NODEFAULTLIB:oldnames \\
    /ENTRY:DllMainCRTStartup "/LIBPATH:$prefix/libs" /LIBPATH:$wine_libraries \\
    libwinecrt0.a libucrtbase.a libntdll.a libkernel32.a
END
    chmod +x "$studio/clang-cl" "$studio/link.exe"
}
prepare_compiler

# Unoptimised, which is quick, and linked, which finds calls into compiler-rt.
compile_kernels() {
    env "${build_environment[@]}" _CL_="/clang:-O0 /w" "$host_python" setup.py --quiet build_ext \
        --build-temp "$place/check" --build-lib "$place/check"
}

export WINEPREFIX="$place/wine" WINEDEBUG=-all WINEPATH="Z:$prefix/Library/bin"
# No .NET or browser; and Microsoft's own C library, which comes with Python, rather than Wine's.
export WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b"
# Wine lacks the call with which torch's OpenMP library maps the cores.
export KMP_AFFINITY=disabled
# Whatever this machine has set: a socket on Windows refuses a timeout of over 24 days.
export HF_HUB_ETAG_TIMEOUT=600
# Wine reports links that it has not made. An ordinary account on Windows may make none.
export HF_HUB_DISABLE_SYMLINKS=1
# In Wine, each wait for a thread is a slow call to its server. So tests must ask for threads.
export LOKY_MAX_CPU_COUNT=1

prepare_emulator() {
    if [ ! -e "$WINEPREFIX/complete" ]; then
        rm -rf "$WINEPREFIX"
        wine winecfg -v win10 < /dev/null
        touch "$WINEPREFIX/complete"
    fi
    # Rust's libraries, such as tokenizers, take random bytes from a file that Wine 8 lacks.
    $llvm/lld-link /dll /noentry /noimplib /machine:x64 $wine_libraries/libadvapi32.a \
        /export:ProcessPrng=advapi32.SystemFunction036 \
        "/out:$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
    cat > "$site_packages/sitecustomize.py" <<END
"""Windows' clock ticks 64 times a second. On Wine's, Dask waits for ever to read one time twice."""
import time

time.time = lambda fine=time.time: int(fine() * 64) / 64
END
}

# Under Wine, Python cannot start with a file for its input or output.
target_python() {
    : | LC_ALL=C.UTF-8 wine "$prefix/python.exe" "$@" 2>&1 | cat
}

# All but the tests of the manual's site, and those that drive a browser for Linux.
run_tests() {
    pytest -o faulthandler_timeout=3600 -o faulthandler_exit_on_timeout=true \
        -p xdist.plugin -n "$(nproc)" --dist loadfile tests "$@" \
        --ignore=tests/{test_site,web/test_browser,storage/test_exchange}.py
}
