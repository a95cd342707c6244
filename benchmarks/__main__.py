"""Every speed ratio. Each benchmark has a process of its own, so that none warms or weighs on another."""

import subprocess
import sys

for name in (
    "online",
    "solve",
    "workers",
    "reading",
    "cohort",
    "rehearsal",
    "analysis",
    "service",
    "commands",
    "starts",
):
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
