"""Runs yoke beside PyTorch with transformers, and prints the comparison as Markdown.

Each run is a process of its own, with the same threads. The peer runs eager and compiled, with
and without tcmalloc; yoke is held to the best speed and to the least memory among those.
On a GPU the shapes and targets are those of cards.py.
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cards
from measure import (
    ProgramFailed,
    Shape,
    bench,
    common_options,
    mebibytes,
    print_table,
    run,
    run_script,
    tcmalloc,
    verdict,
)

TINY = Shape("tiny-llama", 8, 256)
MOE = Shape("moe-65m", 4, 512)
MAMBA = Shape("mamba2", 2, 512)
# Each shape with its number of timed steps.
STEPS = {TINY: 20, Shape("llama-135m", 1, 1024): 3, Shape("gpt2-124m", 1, 1024): 3, MOE: 5, MAMBA: 3}

# The speed-up, and the share of that precision's peak that will do instead.
TARGETS = {"fp32": (2.0, 0.8), "bf16": (2.0, 0.65)}
MAMBA_TARGET = (3.0, None)
SHARE_OF_MEMORY = 0.7
FIRST_STEP_SECONDS = 1.0


@dataclass(frozen=True)
class Comparison:
    shape: Shape
    precision: str
    ours: dict[str, Any]
    peers: dict[str, dict[str, Any]]  # By variant.


def compare(options: argparse.Namespace, shape: Shape, precision: str) -> Comparison:
    steps = options.steps or STEPS[shape]
    ours = bench(options, shape, f"precision={precision}", f"steps={steps}")
    command = shape.peer_command(options, precision, steps)
    peers = {}
    variants = shape.peer_variants(options.modes).items()
    for (mode, flags), allocator in itertools.product(variants, options.allocators):
        preloaded = tcmalloc() if allocator == "tcmalloc" else ""
        environment = {"LD_PRELOAD": preloaded, "OMP_NUM_THREADS": str(options.threads)}
        peers[f"{mode}, {allocator}"] = run([*command, *flags], environment).figures()
    return Comparison(shape, precision, ours, peers)


def first_step_seconds(options: argparse.Namespace) -> float:
    """From launch to the first line of metrics, on a megabyte of text that is not yet tokenized."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text, metrics = folder / "text.txt", folder / "run" / "metrics.jsonl"
        text.write_text("".join(random.Random(0).choices("etaoin shrdlu\n", k=2**20)))
        command = [str(options.yoke), "train", *TINY.settings(), "tokenizer=bytes", "steps=2"]
        command += [f"data.train={text}", f"data.cache={folder / 'cache'}", f"out={metrics.parent}"]
        command += [f"device={options.device}", f"threads={options.threads}"]
        start = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
            while child.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.005)
            seconds = time.perf_counter() - start
            _, log = child.communicate()
        if child.returncode != 0:
            raise ProgramFailed(log)
        return seconds


def report_speed(comparisons: list[Comparison]) -> bool:
    rows, results = [], []
    for c in comparisons:
        variant, peer = max(c.peers.items(), key=lambda item: item[1]["tokens_per_second"])
        ours, theirs = c.ours["tokens_per_second"], peer["tokens_per_second"]
        speedup, enough = MAMBA_TARGET if c.shape == MAMBA else TARGETS[c.precision]
        met, target = ours >= speedup * theirs, f"{speedup}x"
        share = c.ours["tflops"] / c.ours["cpu_peak_tflops"]
        if enough is not None:
            met = met or share >= enough
            target += f" or {enough:.0%} of peak"
        peak = f"{share:.1%} of {c.ours['cpu_peak_tflops'] * 1000:.0f} GFLOP/s"
        speeds = [f"{ours:,.0f}", f"{theirs:,.0f} ({variant})", f"{ours / theirs:.2f}x", peak]
        rows.append([c.shape, c.precision, *speeds, f"{target}: {verdict(met)}"])
        results.append(met)
    columns = ["yoke, tokens/s", "Fastest peer", "Ratio", "Multiply-add peak", "Target"]
    print_table(["Shape", "Precision", *columns], rows)
    return all(results)


def report_memory(comparisons: list[Comparison]) -> bool:
    rows, results = [], []
    for c in comparisons:
        variant, peer = min(c.peers.items(), key=lambda item: item[1]["peak_resident_bytes"])
        ours, theirs = c.ours["peak_resident_bytes"], peer["peak_resident_bytes"]
        met = ours <= SHARE_OF_MEMORY * theirs
        sizes = [mebibytes(ours), f"{mebibytes(theirs)} ({variant})", f"{ours / theirs:.0%}"]
        rows.append([c.shape, c.precision, *sizes, f"{SHARE_OF_MEMORY:.0%}: {verdict(met)}"])
        results.append(met)
    columns = ["yoke, peak resident", "Smallest peer", "Ratio", "Target"]
    print_table(["Shape", "Precision", *columns], rows)
    return all(results)


def report_peers(comparisons: list[Comparison]) -> None:
    def cell(peer: dict[str, Any]) -> str:
        return f"{peer['tokens_per_second']:,.0f}; {mebibytes(peer['peak_resident_bytes'])}"

    imported = min(peer["imported_bytes"] for c in comparisons for peer in c.peers.values())
    print("Every variant of the peer, in tokens/s and peak resident memory. Its imports alone")
    print(f"take {mebibytes(imported)}, and a compiled run's peak includes compiling.\n")
    names = list(dict.fromkeys(name for c in comparisons for name in c.peers))
    rows = [
        [c.shape, c.precision, *(cell(c.peers[name]) if name in c.peers else "" for name in names)]
        for c in comparisons
    ]
    print_table(["Shape", "Precision", *names], rows)


def parse_options() -> argparse.Namespace:
    parser = common_options(__doc__, ["cpu", "cuda", "hip"])
    # The other options depend on the device, and so does the help.
    early = argparse.ArgumentParser(add_help=False)
    early.add_argument("--device", default="cpu")
    on_cpu = early.parse_known_args()[0].device == "cpu"
    lists = {
        "--shapes": [shape.model for shape in (STEPS if on_cpu else cards.SHAPES)],
        "--modes": ["eager", "compiled"],
    }
    if on_cpu:
        lists["--allocators"] = ["tcmalloc", "glibc"]
        parser.add_argument(
            "--precisions", nargs="+", choices=TARGETS, help="default: fp32, and bf16 where it is fast"
        )
    else:
        cards.add_options(parser)
    for flag, choices in lists.items():
        parser.add_argument(flag, nargs="+", choices=choices, default=choices, help="default: all")
    parser.add_argument("--steps", type=int, help="timed steps; the default suits each shape")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if options.device != "cpu":
        met = cards.compare(options)
        sys.exit(options.check and not met)
    machine = bench(options, TINY, "steps=1")
    first_step = first_step_seconds(options)
    precisions = options.precisions or (["fp32", "bf16"] if machine["fast_bf16"] else ["fp32"])
    shapes = [shape for shape in STEPS if shape.model in options.shapes]
    comparisons = [compare(options, *pair) for pair in itertools.product(shapes, precisions)]

    versions = next(iter(comparisons[0].peers.values()))["versions"]
    print(f"Device: {machine['device']}. Threads on each side: {options.threads}.")
    print(f"{run([options.yoke, '--version']).stdout.splitlines()[0]} beside {versions}.")
    print("" if machine["fast_bf16"] else "This device has no bf16 instructions.\n")
    results = [report_speed(comparisons), report_memory(comparisons)]
    report_peers(comparisons)
    results.append(first_step <= FIRST_STEP_SECONDS)
    print(f"The first step of `yoke train` on {TINY} ends {first_step:.2f} s after launch")
    print(f"(target {FIRST_STEP_SECONDS:.0f} s: {verdict(results[-1])}).")
    sys.exit(options.check and not all(results))


if __name__ == "__main__":
    run_script(main)
