"""Seconds for a cell's first forward and backward pass in a new process: with no cache, then from the cache.

    python benchmarks/first_call.py [CELL...]

Importing torch is not counted; loading LLVM and the rest of Gatewright is.
"""

import os
import subprocess
import sys
import tempfile

from gatewright.cells import BUILT_IN

PROGRAM = """
import sys, time, torch
x = torch.randn(20, 20, 200, requires_grad=True)
start = time.perf_counter()
import gatewright as gw
gw.Recurrent(sys.argv[1], 200, 200, backend="compiled")(x)[0].sum().backward()
print(time.perf_counter() - start)
"""

if __name__ == "__main__":
    print("| Cell | No cache | From the cache |\n| --- | --- | --- |")
    for cell in sys.argv[1:] or BUILT_IN:
        with tempfile.TemporaryDirectory() as cache:
            command, environment = (
                [sys.executable, "-c", PROGRAM, cell],
                os.environ | {"GATEWRIGHT_CACHE": cache},
            )
            cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
        print(f"| {cell} | {cold:.2f} | {warm:.2f} |", flush=True)
