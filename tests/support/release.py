"""The last release, out of this repository's own history."""

import os
import subprocess
import sys
from pathlib import Path

RELEASE = "2b265eb"
CHECKOUT = Path(__file__).parents[2]


def unpack_release(tree):
    """Builds it in a new folder, and returns the PYTHONPATH that puts it before the checkout."""
    tree.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    subprocess.run([sys.executable, "hatch_build.py"], cwd=tree, check=True, stdout=subprocess.DEVNULL)
    return os.pathsep.join(str(tree / folder) for folder in ("", "operator", "node-agent"))
