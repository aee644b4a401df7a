"""Measures how long a save holds training up, beside its write's time, on one and two ranks."""

import argparse
import itertools
import json
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import Shape, common_options, print_table, run, run_script, verdict
from ranks import OPEN_MPI, launcher

MOST_STALL = 0.2
SAVED = re.compile(r"saved .*step-(\d+) in ([\d.]+)s, of which training waited ([\d.]+)s")


@dataclass(frozen=True)
class Save:
    step: int
    seconds: float  # Until it was durable.
    stall: float  # For which the first rank's loop waited.
    lost: float  # By the steps up to the next save, also to the write's use of the cores.


def measure(options: argparse.Namespace, ranks: int) -> tuple[float, list[Save]]:
    """A usual step's seconds, and each save but the last, which has no step to hold up."""
    every = options.every
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        (folder / "text.txt").write_text("The ox pulls the plough. " * 10_000)
        settings = [
            *Shape("gpt2-124m", 2, options.seq_len).settings(),
            *("tokenizer=bytes", f"data.train={folder}/text.txt", f"data.cache={folder}/cache"),
            *(f"out={folder}/run", f"steps={(options.saves + 1) * every}", f"checkpoint.every={every}"),
            *(f"device={options.device}", f"threads={max(options.threads // ranks, 1)}"),
        ]
        log = run([*launcher(ranks), options.yoke, "train", *settings], OPEN_MPI).stderr
        times = [json.loads(line)["time"] for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    usual = statistics.median(later - earlier for earlier, later in itertools.pairwise(times[:every]))
    saves = []
    for number, seconds, stall in SAVED.findall(log)[:-1]:
        step = int(number)
        lost = times[step + every - 1] - times[step - 1] - every * usual
        saves.append(Save(step, float(seconds), float(stall), lost))
    return usual, saves


def main() -> None:
    parser = common_options(__doc__, ("cpu", "cuda", "hip"))
    parser.add_argument("--folder", type=Path, help="on the disk to write to; default: the temporary one")
    parser.add_argument("--seq-len", type=int, default=64, help="a shorter step leaves more to be copied")
    parser.add_argument("--every", type=int, default=8, help="steps between saves; they must outlast a write")
    parser.add_argument("--saves", type=int, default=2)
    options = parser.parse_args()

    rows = []
    shares = []
    for ranks in (1, 2):
        usual, saves = measure(options, ranks)
        for save in saves:
            shares.append(save.stall / save.seconds)
            times = [f"{seconds:.2f} s" for seconds in (usual, save.seconds, save.stall)]
            rows.append([ranks, save.step, *times, f"{shares[-1]:.0%}", f"{save.lost:.2f} s"])
    print_table(["Ranks", "Saved step", "A step", "Write", "Stall", "Stall / write", "All time lost"], rows)
    met = max(shares) < MOST_STALL
    print(
        f"The worst stall is {max(shares):.0%} of its write (target under {MOST_STALL:.0%}: {verdict(met)})."
    )
    sys.exit(options.check and not met)


if __name__ == "__main__":
    run_script(main)
