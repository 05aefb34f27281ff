"""Run the benchmarks, print their tables, and save tables and charts in bench/results/."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import RESULTS, charts, report

# These hold OpenBLAS to kernels or block sizes that may not be its best on this processor.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
LIST_BLAS = """
import scipy.linalg, threadpoolctl
pools = threadpoolctl.threadpool_info()
print(", ".join(f"{p['internal_api']} {p['version']} {p.get('architecture', '')}" for p in pools))
"""


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="Other options go to pytest, such as -k 'full_batch_race and flights' or -k loop. "
        "The first race searches for each peer's best settings, which is slow; "
        "delete bench/results/search/ to search again.",
    )
    parser.add_argument("--quick", action="store_true", help="a few small cases, about a minute")
    options, for_pytest = parser.parse_known_args()
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "run.json"
        command = [sys.executable, "-m", "pytest", str(RESULTS.parent), "-q", "-rsfE", *for_pytest]
        command += [f"--benchmark-json={output}", "--benchmark-quiet"] + ["--quick"] * options.quick
        status = subprocess.run(command, env=environment).returncode
        run = json.loads(output.read_text() or "{}") if output.exists() else {}

    if run.get("benchmarks"):
        blas = subprocess.check_output(
            [sys.executable, "-c", LIST_BLAS], env=environment, text=True
        )
        cpu = run["machine_info"]["cpu"]
        print(f"\n{cpu.get('brand_raw')}, {cpu.get('count')} cores; {blas}")
        publish(run["benchmarks"], RESULTS / "quick" if options.quick else RESULTS)
    return status


def publish(benchmarks: list[dict], folder: Path):
    """One file for each table and chart, so that a partial run replaces only its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for title, rows in report.collect_tables(benchmarks).items():
        name = re.sub(r"\W+", "-", title.lower())
        table = report.markdown(title, rows)
        (folder / f"{name}.md").write_text(table, encoding="utf-8")
        print(table)
        if report.ratio_columns(rows):
            charts.ratio_chart(title, rows).savefig(folder / f"{name}.png", dpi=120)
    extras = [benchmark["extra_info"] for benchmark in benchmarks]
    if curves := dict(extra["curves"] for extra in extras if "curves" in extra):
        charts.gap_chart(curves).savefig(folder / "gap-against-time.png", dpi=120)
    print(f"Tables and charts are in {folder}")


if __name__ == "__main__":
    sys.exit(main())
