"""The whole job on a Dask cluster of several hosts. See ``python -m bench.cluster --help``."""
