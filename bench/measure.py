"""Runs programs and measures them. It imports nothing large, so neither may its users:
a child's peak resident memory starts from its parent's.
"""

import argparse
import ctypes.util
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
TEST_DATA = Path(os.environ.get("YOKE_TEST_DATA", BENCH.parents[1] / "shared" / "data"))
SHAKESPEARE = TEST_DATA / "text" / "tinyshakespeare.txt"


@dataclass(frozen=True)
class Shape:
    model: str
    rows: int
    seq_len: int
    micro: int | None = None  # Rows in a forward pass; each side's own choice when None.

    @property
    def config(self) -> Path:
        return BENCH / "models" / f"bench-{self.model}.json"

    def settings(self) -> list[str]:
        sizes = [f"batch.global={self.rows}", f"data.seq_len={self.seq_len}"]
        return [f"model={self.config}", *sizes, *([f"batch.micro={self.micro}"] if self.micro else [])]

    def peer_command(self, options: argparse.Namespace, precision: str, steps: int) -> list[object]:
        command: list[object] = [sys.executable, BENCH / "peer.py", self.config, f"--device={options.device}"]
        command += [f"--rows={self.rows}", f"--micro={self.micro or self.rows}", f"--seq-len={self.seq_len}"]
        return [*command, f"--steps={steps}", f"--threads={options.threads}", f"--precision={precision}"]

    def peer_variants(self, modes: Sequence[str]) -> dict[str, list[str]]:
        """The peer's flags, by the variant's name. A loop over experts has shapes that do not compile."""
        variants = {mode: ["--compile"] if mode == "compiled" else [] for mode in modes}
        config = json.loads(self.config.read_text())
        if config["model_type"] == "mamba2":
            # The fastest chunk, of 32 to 256 tokens. The default is 256.
            tuned = {mode: [*flags, "--chunk-size=64"] for mode, flags in variants.items()}
            return ({"default chunk": []} if "eager" in modes else {}) | tuned
        if "num_experts_per_tok" not in config:
            return variants
        grouped = {mode: [*flags, "--experts=grouped_mm"] for mode, flags in variants.items()}
        return ({"expert loop": ["--experts=eager"]} if "eager" in modes else {}) | grouped

    def __str__(self) -> str:
        passes = f", {self.micro} rows at a time" if self.micro else ""
        return f"{self.model}, {self.rows} x {self.seq_len}{passes}"


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    seconds: float
    peak_resident_bytes: int

    def figures(self) -> dict[str, Any]:
        """The JSON that the program printed, with the memory that the system saw it use."""
        printed = json.loads(self.stdout)
        return {**printed, "peak_resident_bytes": self.peak_resident_bytes}


class ProgramFailed(Exception):
    pass


def run(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Finished:
    words = [str(word) for word in command]
    print(shlex.join(words), file=sys.stderr, flush=True)
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(
            words, stdout=stdout, stderr=stderr, env={**os.environ, **(environment or {})}
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode != 0:
            raise ProgramFailed(f"{shlex.join(words)}: status {child.returncode}\n{stderr.read()}")
        return Finished(stdout.read(), stderr.read(), seconds, usage.ru_maxrss * 1024)


def run_script(main: Callable[[], None]) -> None:
    """A program that fails or is missing ends the script with its message, and no traceback."""
    try:
        main()
    except (ProgramFailed, FileNotFoundError) as error:
        sys.exit(str(error))


def bench(options: argparse.Namespace, shape: Shape, *settings: str) -> dict[str, Any]:
    machine = [f"device={options.device}", f"threads={options.threads}"]
    return run([options.yoke, "bench", *shape.settings(), *machine, *settings, "--json"]).figures()


def tcmalloc() -> str:
    library = ctypes.util.find_library("tcmalloc_minimal") or ctypes.util.find_library("tcmalloc")
    if library is None:
        sys.exit("The peer needs tcmalloc for its best on a CPU: install libtcmalloc-minimal4.")
    return library


def common_options(description: str | None, devices: Sequence[str] = ("cpu",)) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    program = os.environ.get("YOKE", BENCH.parent / "build" / "yoke")
    parser.add_argument("--yoke", type=Path, default=program, help="the program to measure")
    parser.add_argument("--device", choices=devices, default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--check", action="store_true", help="exit 1 if a target is missed")
    return parser


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)
