"""Writing measured figures into the docs."""

import os
import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from cpuinfo import get_cpu_info
from tabulate import tabulate
from threadpoolctl import threadpool_info

from xmodal._kernels import VARIANT

DOCS = Path(__file__).parent.parent / "docs"


def fill(page, name, text):
    """Replace what stands between <!-- name --> and <!-- /name --> in a page."""
    path = DOCS / page
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    filled, count = pattern.subn(lambda m: f"{m[1]}{text}\n{m[2]}", path.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"{page} has {count} places for {name!r}.")
    path.write_text(filled, "utf-8")


def table(rows, headers):
    text = tabulate(rows, headers, "github", disable_numparse=True)
    return re.sub("-{4,}", "---", re.sub(" +", " ", text))


def seconds(value):
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def cpu():
    return f"{get_cpu_info()['brand_raw']}, {VARIANT} kernels"


def machine(*packages):
    """A sentence on the hardware, the versions, and the kernel that each loaded BLAS runs."""
    versions = [f"Python {platform.python_version()}"]
    for package in ("numpy", "scipy", "numba", "scikit-learn", *packages):
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    blas = sorted(
        f"{Path(info['filepath']).parent.name.removesuffix('.libs')} {info.get('architecture')}"
        for info in threadpool_info()
        if info["user_api"] == "blas"
    )
    return (
        f"{cpu()}, {os.cpu_count()} cores, {platform.system()}. {', '.join(versions)}. "
        f"BLAS kernels: {', '.join(blas)}."
    )
