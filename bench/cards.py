"""The comparison of compare.py on a GPU: bf16, with the same microbatches on both sides."""

import argparse
import dataclasses
import time
from typing import Any

from measure import ProgramFailed, Shape, bench, mebibytes, print_table, run, verdict

SHAPES = [
    Shape("gpt2-124m", 64, 1024, micro=16),
    Shape("qwen3-0.6b", 64, 1024, micro=8),
    Shape("moe-65m", 64, 512, micro=32),
    Shape("mamba2", 16, 1024, micro=8),
]
STEPS = 5
SPEEDUP = 1.3
SHARE_OF_MEMORY = 0.7
# Both sides count what their own allocator hands out and holds, and neither counts the driver's context.
MEMORY = {"peak_memory_bytes": "tensors", "reserved_memory_bytes": "reserved"}

Figures = dict[str, Any]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--micro", type=int, help="rows in a forward pass; the default suits each shape")
    parser.add_argument("--seconds", type=int, default=3600, help="stop the peer when this time is spent")


def run_peer(options: argparse.Namespace, shape: Shape, flags: list[str], deadline: float) -> Figures | str:
    """Its figures, or why there are none: torch.compile needs a compiler, time and memory."""
    seconds = max(deadline - time.monotonic(), 0.1)
    command = shape.peer_command(options, "bf16", options.steps or STEPS)
    try:
        return run(["timeout", "--foreground", "--signal=KILL", f"{seconds:.1f}", *command, *flags]).figures()
    except ProgramFailed as error:
        if time.monotonic() >= deadline - 0.1:
            return f"it was stopped after {seconds:.0f} s"
        lines = str(error).strip().splitlines()
        return next((line for line in reversed(lines) if "Error" in line), lines[-1])


def report(shape: Shape, ours: Figures, outcomes: dict[str, Figures | str]) -> bool:
    peers = {mode: peer for mode, peer in outcomes.items() if not isinstance(peer, str)}
    share = f", {ours['utilisation']:.0%} of the card's peak" if "utilisation" in ours else ""
    print(f"**{shape}.** yoke does {ours['tflops']:.0f} TFLOP/s{share}.\n")
    sides = {"yoke": ours} | {f"PyTorch, {mode}": peer for mode, peer in peers.items()}
    rows = [
        [name, f"{side['tokens_per_second']:,.0f}", *(mebibytes(side[key]) for key in MEMORY)]
        for name, side in sides.items()
    ]
    print_table(["", "Tokens/s", *(f"Peak memory, {name}" for name in MEMORY.values())], rows)
    for mode, reason in outcomes.items():
        if mode not in peers:
            print(f"- The {mode} peer gave no figures: {reason}")
    if not peers:
        print()
        return False

    def judged(met: bool) -> str:
        return verdict(met) if "compiled" in peers else "not judged without the compiled peer"

    speed = ours["tokens_per_second"] / max(peer["tokens_per_second"] for peer in peers.values())
    results = [speed >= SPEEDUP]
    print(f"- Speed: {speed:.2f}x the fastest peer's (target {SPEEDUP}x: {judged(results[-1])}).")
    for key, name in MEMORY.items():
        memory = ours[key] / min(peer[key] for peer in peers.values())
        results.append(memory <= SHARE_OF_MEMORY)
        target = f"target {SHARE_OF_MEMORY:.0%}: {judged(results[-1])}"
        print(f"- Memory, {name}: {memory:.0%} of the smallest peer's ({target}).")
    print(f"- The peer is {next(iter(peers.values()))['versions']}.\n")
    return "compiled" in peers and all(results)


def compare(options: argparse.Namespace) -> bool:
    """Prints the comparison, and says whether every target was met."""
    deadline = time.monotonic() + options.seconds
    shapes = [
        dataclasses.replace(shape, micro=options.micro or shape.micro)
        for shape in SHAPES
        if shape.model in options.shapes
    ]
    ours = {
        shape: bench(options, shape, "precision=bf16", f"steps={options.steps or STEPS}") for shape in shapes
    }
    peers: dict[Shape, dict[str, Figures | str]] = {shape: {} for shape in shapes}
    # Eager is quick and comes first, so that there is a comparison however compiling ends.
    for mode in (mode for mode in ("eager", "compiled") if mode in options.modes):
        for shape in shapes:
            for name, flags in shape.peer_variants([mode]).items():
                peers[shape][name] = run_peer(options, shape, flags, deadline)

    version = run([options.yoke, "--version"]).stdout.splitlines()[0]
    print(f"{version} on {ours[shapes[0]]['device']}, in bf16.\n")
    results = [report(shape, ours[shape], peers[shape]) for shape in shapes]
    for shape in shapes:
        if all(isinstance(outcome, str) for outcome in peers[shape].values()):
            raise ProgramFailed(f"No variant of the peer ran {shape}.")
    return all(results)
