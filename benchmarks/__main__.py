"""Run the benchmarks, each in a process of its own, so that no peer's threads outlive its turn."""

import argparse
import os
import subprocess
import sys

from benchmarks.harness import HEADER

MODULES = [
    "shapes",
    "growth",
    "training",
    "canonical",
    "ensembles",
    "items",
    "cluster",
    "estimators",
    "predict",
    "explaining",
    "contributions",
    "serving",
    "serving_items",
    "serving_log",
    "fairness",
    "reading",
    "upload",
    "scoring",
    "scoring_http",
    "reports",
    "analysis_http",
    "listing",
    "erasing",
    "start",
]


def main():
    parser = argparse.ArgumentParser("make bench ARGS=", description="Time whytree beside its peers.")
    parser.add_argument("modules", nargs="*", default=MODULES, help=f"any of {', '.join(MODULES)}")
    parser.add_argument("--quick", action="store_true", help="smaller tables and fewer runs")
    arguments = parser.parse_args()
    environment = os.environ | {"BENCH_QUICK": str(int(arguments.quick))}
    subprocess.run([sys.executable, "-m", "service", "compile"], check=True, stdout=sys.stderr)
    print(HEADER, flush=True)
    failed = [
        module
        for module in arguments.modules
        if subprocess.run([sys.executable, "-m", f"benchmarks.{module}"], env=environment).returncode
    ]
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
