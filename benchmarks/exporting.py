"""Time `export` against converting the same tokenized output again.

Usage: python benchmarks/exporting.py OUT
"""

import json
import sys
import tempfile
from pathlib import Path

from measure import in_turns


def main(source: Path) -> None:
    options = json.loads((source / "manifest.json").read_text())["options"]
    job = ["--target-gpus", str(options["target_gpus"][0]), "--workers", str(options["workers"])]
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        out, reshard = Path(folder) / "out", [sys.executable, "-m", "reshard"]
        commands = {"convert": [*reshard, "convert", str(source), "-o", str(out), *job]}
        for trainer in ("megatron", "nanotron", "olmo"):
            commands[trainer] = [*reshard, "export", str(source), "-o", str(out), "--to", trainer]
        for name, run in in_turns(source.name, commands, source, out, 3).items():
            print(f"{name}: {run.seconds:.2f} s, {run.memory / 2**20:.0f} MiB of memory")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
