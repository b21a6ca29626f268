"""Count the instructions that the search kernels execute on Arm: python -m bench.arm_instructions

qemu logs each instruction of a small program, so this needs the tools of `make test-arm` and no
Arm processor. A count is not a time. `--compiler` picks another cross-compiler.
"""

import argparse
import os
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

SOURCE = Path(__file__).with_suffix(".c")
#: As in setup.py.
FLAGS = ["-O3", "-fwrapv", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"]
ITEMS, QUERIES = 96, 12
#: Each kernel's name to the program, the flags that include it, and the pairs that one call scores.
KERNELS = {
    "int8 filter, a batch": ("batch", ["-DFILTER"], ITEMS * QUERIES),
    "int8 filter, one query": ("one", ["-DFILTER"], ITEMS),
    "Scan of 32-byte product codes": ("codes", [], ITEMS),
    "Products with centroids": ("centroids", [], ITEMS),
    "Rescoring of float16 rows": ("float16", [], ITEMS),
    "Rescoring of float32 rows": ("float32", [], ITEMS),
}
#: Each build's flags, and a processor that takes that path.
BUILDS = {
    "Portable": ([], "cortex-a72"),
    "NEON": (["-DXMODAL_NEON"], "cortex-a72"),
    "NEON with dot products": (["-DXMODAL_NEON"], "neoverse-n1"),
}


def executed(program, processor, kernel, times):
    """With one instruction to a block of translated code, the log has a line for each."""
    one_at_a_time = {"QEMU_ONE_INSN_PER_TB": "1", "QEMU_SINGLESTEP": "1"}  # before qemu 8.1
    command = ["qemu-aarch64", "-cpu", processor, "-d", "exec,nochain", program, kernel, str(times)]
    run = subprocess.run(command, env=os.environ | one_at_a_time, capture_output=True, check=True)
    return run.stderr.count(b"Trace ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", type=shlex.split, default="aarch64-linux-gnu-gcc")
    compiler = [*parser.parse_args().compiler, *FLAGS, "-I", SOURCE.parents[1] / "_ext", SOURCE]
    rows = []
    with TemporaryDirectory() as folder:
        for title, (kernel, included, n_pairs) in KERNELS.items():
            rows.append(row := [title])
            for flags, processor in BUILDS.values():
                program = Path(folder, "".join(["program", *included, *flags]))
                if not program.exists():
                    options = [*included, *flags, "-static", "-lm", "-o", program]
                    subprocess.run([*compiler, *options], check=True)
                idle, busy = (executed(program, processor, kernel, times) for times in (0, 1))
                row.append((busy - idle) / n_pairs)
    print(tabulate(rows, ["Instructions a query and item", *BUILDS], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
