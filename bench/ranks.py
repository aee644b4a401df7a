"""Measures two CPU ranks of one thread each, beside PyTorch's DDP and FSDP2 and beside two lone ranks,
and the memory that sharding saves on four.
"""

import argparse
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any

from measure import (
    Shape,
    common_options,
    mebibytes,
    print_table,
    run,
    run_script,
    tcmalloc,
    verdict,
)

SHAPE = Shape("gpt2-124m", 8, 512)
SPEEDUP = 1.5
SHARE_OF_PEAK = 0.6  # This will do instead of the speed-up.
# Each layout, with the share of two lone ranks' speed that it is to keep.
LAYOUTS = {
    "parallel.shard=optimizer": 0.9,
    "parallel.shard=none": 0.9,
    "parallel.shard=parameters": 0.9,
    "parallel.tensor=2": 0.8,
    "parallel.pipeline=2": 0.8,
    "parallel.pipeline=2 parallel.schedule=interleaved": 0.8,
    "parallel.pipeline=2 parallel.schedule=zero_bubble": 0.8,
    "parallel.context=2": None,
}
SHARDED_RANKS = 4
SHARE_OF_MEMORY = 0.5

OPEN_MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def launcher(ranks: int) -> list[object]:
    return ["mpirun.openmpi", "--oversubscribe", "--bind-to", "none", "-n", ranks] if ranks > 1 else []


def bench(options: argparse.Namespace, ranks: int, shape: Shape, *settings: str) -> dict[str, Any]:
    common = ["device=cpu", "threads=1", "precision=fp32", f"steps={options.steps}", "--json"]
    command = [*launcher(ranks), options.yoke, "bench", *shape.settings(), *settings, *common]
    return run(command, OPEN_MPI).figures()


def lone_ranks_speed(options: argparse.Namespace) -> float:
    with ThreadPoolExecutor() as pool:
        lone = pool.map(lambda _: bench(options, 1, SHAPE), range(2))
        return float(sum(figures["tokens_per_second"] for figures in lone))


def best_of_rounds(options: argparse.Namespace) -> tuple[float, dict[str, dict[str, Any]]]:
    """A shared machine's speed drifts, so all take turns, and each is held to its best."""
    lone = []
    runs: dict[str, list[dict[str, Any]]] = {layout: [] for layout in LAYOUTS}
    for _ in range(options.rounds):
        lone.append(lone_ranks_speed(options))
        for layout, results in runs.items():
            results.append(bench(options, 2, SHAPE, *layout.split()))
    return max(lone), {layout: max(runs[layout], key=itemgetter("tokens_per_second")) for layout in runs}


def peer_speeds(options: argparse.Namespace) -> dict[str, float]:
    python, *command = SHAPE.peer_command(options, "fp32", options.steps * options.rounds)
    torchrun = [python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "LD_PRELOAD": tcmalloc()}
    speeds = {}
    for parallel, mode in itertools.product(["ddp", "fsdp2"], options.modes):
        flags = [f"--parallel={parallel}", *(["--compile"] if mode == "compiled" else [])]
        figures = run([*torchrun, *command, *flags], environment).figures()
        speeds[f"{parallel.upper()}, {mode}"] = figures["tokens_per_second"]
    return speeds


def report_peers(ours: dict[str, Any], peers: dict[str, float]) -> bool:
    speed, share = ours["tokens_per_second"], ours["tflops"] / ours["cpu_peak_tflops"]
    met = bool(speed >= SPEEDUP * max(peers.values()) or share >= SHARE_OF_PEAK)
    print_table(
        ["Peer, over gloo", "Its tokens/s", "yoke, tokens/s", "Ratio"],
        [
            [name, f"{theirs:,.0f}", f"{speed:,.0f}", f"{speed / theirs:.2f}x"]
            for name, theirs in peers.items()
        ],
    )
    print(f"yoke runs at {share:.0%} of the peak of {ours['cpu_peak_tflops'] * 1000:.0f} GFLOP/s")
    print(f"(target {SPEEDUP}x or {SHARE_OF_PEAK:.0%} of the peak: {verdict(met)}).\n")
    return met


def report_layouts(layouts: dict[str, dict[str, Any]], lone: float) -> bool:
    rows, results = [], []
    for layout, figures in layouts.items():
        kept, target = figures["tokens_per_second"] / lone, LAYOUTS[layout]
        results.append(target is None or kept >= target)
        judged = f"{target:.0%}: {verdict(results[-1])}" if target else ""
        memory = mebibytes(figures["peak_memory_bytes"])
        rows.append([f"`{layout}`", f"{figures['tokens_per_second']:,.0f}", f"{kept:.0%}", judged, memory])
    print(f"Two lone ranks side by side make {lone:,.0f} tokens/s together.\n")
    print_table(["Layout", "Tokens/s", "Of the lone ranks", "Target", "A rank's tensors"], rows)
    return all(results)


def report_sharded_memory(options: argparse.Namespace) -> bool:
    one = bench(options, 1, Shape("llama-135m", 1, 128))["peak_memory_bytes"]
    shape = Shape("llama-135m", SHARDED_RANKS, 128)
    rows = [["One process", mebibytes(one), "", ""]]
    for shard in "optimizer", "gradients", "parameters":
        peak = bench(options, SHARDED_RANKS, shape, f"parallel.shard={shard}")["peak_memory_bytes"]
        met = bool(peak <= SHARE_OF_MEMORY * one)
        judged = f"{SHARE_OF_MEMORY:.0%}: {verdict(met)}" if shard == "parameters" else ""
        rows.append([f"`parallel.shard={shard}`", mebibytes(peak), f"{peak / one:.0%}", judged])
    print_table([f"{shape}, on {SHARDED_RANKS} ranks", "A rank's tensors", "Ratio", "Target"], rows)
    return met


def main() -> None:
    parser = common_options(__doc__)
    modes = ["eager", "compiled"]
    parser.add_argument("--modes", nargs="+", choices=modes, default=modes, help="the peer's; default: all")
    parser.add_argument("--steps", type=int, default=1, help="timed steps in each run")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each layout")
    parser.set_defaults(threads=1)
    options = parser.parse_args()
    if options.threads != 1:
        parser.error("this benchmark gives each rank one thread")

    lone, layouts = best_of_rounds(options)
    peers = peer_speeds(options)
    default = layouts["parallel.shard=optimizer"]
    print(f"{SHAPE} in fp32, on 2 ranks of {default['device']}.\n")
    results = [report_peers(default, peers), report_layouts(layouts, lone), report_sharded_memory(options)]
    sys.exit(options.check and not all(results))


if __name__ == "__main__":
    run_script(main)
