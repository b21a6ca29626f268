# 64-bit Arm Linux, in qemu. `run` says what this file must define.
debian_compilers=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
debian_emulator=(qemu-user)
conda_platform=linux-aarch64
pip_platforms=(linux_aarch64 manylinux_2_28_aarch64 manylinux_2_27_aarch64 manylinux2014_aarch64)
extras=dask,files
requirements=()
without_dependencies=()
site_packages="$prefix/lib/python$version/site-packages"
build_environment=(
    _PYTHON_HOST_PLATFORM=linux-aarch64
    SETUPTOOLS_EXT_SUFFIX=".cpython-${version/./}-aarch64-linux-gnu.so"
    CC=aarch64-linux-gnu-gcc
    LDSHARED="aarch64-linux-gnu-gcc -shared"
    CFLAGS="-DNDEBUG -fwrapv -I$prefix/include/python$version"
)

# Unoptimised, which is quick. setup.py writes the C files, whatever it is asked.
compile_kernels() {
    "$host_python" setup.py --quiet --version > /dev/null
    printf '%s\n' _ext/*.pyx | sed 's|.*|build/cython/&|; s|pyx$|c|' | xargs -P "$(nproc)" -n 1 \
        aarch64-linux-gnu-gcc -c -o /dev/null -DXMODAL_NEON -Werror=implicit-function-declaration \
        -I _ext -I "$prefix/include/python$version"
}

# Python takes this script for its own executable, so the processes that it starts are emulated too.
# A Neoverse N1 has the dot-product instructions.
prepare_emulator() {
    # qemu looks for each file here first. ONNX Runtime crashes on this machine's own cpuinfo.
    mkdir -p "$place/root/proc"
    ln -sfn /usr/aarch64-linux-gnu/lib "$place/root/lib"
    for ((core = 0; core < $(nproc --all); core++)); do
        printf '%s\t: %s\n' processor $core Features "fp asimd" "CPU implementer" 0x41 \
            "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0c "CPU revision" 1
        echo
    done > "$place/root/proc/cpuinfo"
    cat > "$prefix/bin/emulated" <<END
#!/bin/sh
exec qemu-aarch64 -cpu "\${QEMU_CPU:-neoverse-n1}" -L "$place/root" -0 "\$0" \\
    "$prefix/bin/python$version" "\$@"
END
    chmod +x "$prefix/bin/emulated"
}

target_python() {
    NUMBA_CACHE_DIR="$place/numba" "$prefix/bin/emulated" "$@"
}

# The whole suite would take hours in qemu, so arm-tests.txt has each kernel and kind of model, and
# a part of the rest. A Cortex-A72 then takes the other path of the kernels that use dot products.
run_tests() {
    pytest @.ci/cross/arm-tests.txt
    QEMU_CPU=cortex-a72 pytest tests/search/test_{int8_filter,ivf_kernels}.py -k neon
}
