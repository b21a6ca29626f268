"""PyTorch's tensors, and the short floats of other libraries, as NumPy and SciPy hold them."""

from typing import Any

import numpy as np


def from_tensor(value: Any) -> Any:
    """A tensor, or a list of them, with bfloat16 and float8 as float32. All else is left as it is.

    A 0-d tensor or array becomes its number. PyTorch is never imported.
    """
    if isinstance(value, list | tuple):
        first = value
        while isinstance(first, list | tuple) and first:
            first = first[0]
        return [from_tensor(item) for item in value] if hasattr(first, "detach") else value
    if hasattr(type(value), "detach"):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()
        if str(value.layout) != "torch.strided":
            from scipy import sparse

            value = value.to_sparse().coalesce()
            places = tuple(value.indices().numpy())
            return sparse.coo_array((value.values().numpy(), places), tuple(value.shape))
        value = value.numpy()
    elif isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind == "V":
        value = value.astype(np.float32) if "float" in dtype.name else value
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value
