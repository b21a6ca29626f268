"""The Numba kernels. Importing any of them imports Numba, so it is put off until first use.

They are plain loops over arrays that the caller allocates: array expressions take seconds to
compile. Indices read from memory are unsigned, which spares Numba's test for negative ones.
"""
