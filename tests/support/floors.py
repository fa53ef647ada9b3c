"""Run tests with the lowest version of every dependency and extra that pyproject.toml allows."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = ["commands/test_saved_plans.py", "commands/test_released_formats.py", "prep", "writer"]
TESTS += ["remote", "cluster", "caching", "typed/test_skewed_row_groups.py"]
TESTS += ["typed/test_arrow_types.py::test_a_fixed_size_list_may_be_null_or_absent"]
TESTS += [f"steps/test_{name}.py" for name in ("add", "arithmetic", "filter")]
TOOLS = ["datasets>=4.7", "duckdb", "hypothesis", "pillow", "psutil", "pytest", "trustme", "uv"]
TOOLS += ["gcp-storage-emulator", "moto[server]", "zstandard"]


def floors() -> list[str]:
    """Pin each requirement, from `dependencies` to the last of the extras, to its lower bound."""
    project = (ROOT / "pyproject.toml").read_text()
    listed = re.search(r"(?ms)^dependencies = (.*?)^\[project.scripts\]", project)
    return [line.replace(">=", "==", 1) for line in re.findall(r'"([^"]+)"', listed[1])]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        python = f"{folder}/bin/python"
        subprocess.run([python, "-m", "pip", "install", "-q", "uv"], check=True)
        install = [python, "-m", "uv", "pip", "install", "-q", "--python", python]
        subprocess.run([*install, ROOT, *floors(), *TOOLS], check=True)
        tests = [ROOT / "tests" / name for name in TESTS]
        # On Python 3.10, DuckDB is too old to read token ids without --compat.
        left_out = "not compat" if shutil.which("slurmctld") else "not compat and not slurm"
        chosen = ["-m", left_out, "-k", "not duckdb", *sys.argv[1:]]
        sys.exit(subprocess.run([python, "-m", "pytest", "-q", *chosen, *tests]).returncode)
