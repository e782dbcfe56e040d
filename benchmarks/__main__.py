"""``python -m benchmarks [TOPIC...]`` measures and prints each topic, which is a module here.

If the figures have a part for it, that is rewritten. With no topic, all those parts are.
"""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "figures.md"
_, *TOPICS = re.findall(r"<!-- (?!end)(\w+) -->", PAGE.read_text())  # The first is the machine.
RUN = "import benchmarks.{} as topic; print(*topic.sections(), sep='\\n\\n')"


def machine() -> str:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    flags = details.read_text().split() if named else []
    width = 512 if "avx512f" in flags else 256 if "avx2" in flags else 128
    libraries = ("numba", "numpy", "scipy", "pandas", "polars", "pyarrow")
    return (
        f"Measured on {os.cpu_count()} cores of {named[1] if named else platform.machine()}, with "
        f"{width}-bit vectors, under {platform.system()}, with Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in libraries)}."
    )


def rewrite(part: str, text: str) -> None:
    print(text, end="\n\n", flush=True)
    before, marker, rest = PAGE.read_text().partition(f"<!-- {part} -->\n")
    if marker:
        PAGE.write_text(f"{before}{marker}{text}\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    rewrite("machine", machine())
    for topic in sys.argv[1:] or TOPICS:  # A process each, so that none inherits a warm heap.
        command = [sys.executable, "-c", RUN.format(topic)]
        rewrite(topic, subprocess.check_output(command, cwd=ROOT, text=True).strip())
