"""The avx2 builds of the kernels."""
