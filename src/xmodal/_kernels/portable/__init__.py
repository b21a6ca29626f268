"""The portable builds of the kernels."""
