"""Run every benchmark beside its peer, and print the ratios, the hardware and the versions.

    scripts/run cmdstan
    scripts/run --group benchmarks python benchmarks/run.py [--quick] [NAME ...]

Each runs in a process of its own, one after another. Nothing else should be running.
"""

import argparse
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import llvmlite.binding as llvm
from harness import HEADER

from fastproto.inference.contents import current_versions
from fastproto.parallel import worker_count

HERE = Path(__file__).parent
NAMES = sorted(path.stem for path in HERE.glob("*.py") if "\ndef run(quick" in path.read_text())


def describe_machine() -> str:
    features = llvm.get_host_cpu_features()
    vectors = next((name for name in ("avx512f", "avx2", "neon") if features.get(name)), "unknown")
    versions = current_versions() | {"jax": metadata.version("jax")}
    return (
        f"{platform.system()} {platform.machine()}, {llvm.get_host_cpu_name()} ({vectors}), "
        f"{worker_count(None)} cores\n" + ", ".join(f"{k} {v}" for k, v in versions.items())
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that they work")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"no benchmark is named {unknown.pop()}")
    print(describe_machine(), HEADER, sep="\n\n", flush=True)
    failed = []
    for name in args.names or NAMES:
        command = [sys.executable, HERE / f"{name}.py", *["--quick"] * args.quick]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout:
                if line.strip() not in HEADER:
                    print(line, end="", flush=True)
        failed += [name] * bool(child.returncode)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
