"""Stop with the reason if the pinned libraries have no wheels here, before pip tries to compile them."""

import platform
import sys


def fault(python, system, machine, libc):
    if not (3, 11) <= python <= (3, 14):
        return "needs Python 3.11 to 3.14. Name one, as in: make run PYTHON=python3.12"
    if (system, machine) == ("Darwin", "x86_64"):
        return (
            "does not run on an Intel Mac, or under Rosetta. Use a native Python on Apple silicon, or Docker."
        )
    if system != "Darwin" and not (
        system == "Linux" and machine in ("x86_64", "aarch64") and libc == "glibc"
    ):
        return "runs on Linux with glibc (x86-64 or arm64), and on Apple silicon. Elsewhere, use Docker."
    return None


if __name__ == "__main__":
    found = fault(sys.version_info[:2], platform.system(), platform.machine(), platform.libc_ver()[0])
    sys.exit(found and "whytree " + found)
