"""The avx512 builds of the kernels."""
