"""The neon builds of the kernels."""
