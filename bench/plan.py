"""Sets what `yoke plan` predicts for this machine beside what `yoke bench` measures, on one rank and on two,
and times the planning of two very large runs.
"""

import argparse
import sys
from collections.abc import Iterator

from measure import BENCH, Shape, common_options, mebibytes, print_table, run, run_script, verdict
from ranks import OPEN_MPI, launcher

SHAPES = [
    Shape("tiny-llama", 8, 256),
    Shape("llama-135m", 2, 512),
    Shape("gpt2-124m", 2, 512),
    Shape("moe-65m", 4, 512),
    Shape("mamba2", 2, 512),
]
# These go with the first shape, beside the layouts that the plan chooses.
LAYOUTS = [
    "parallel.tensor=2",
    "parallel.pipeline=2",
    "parallel.context=2",
    "parallel.tensor=1 parallel.pipeline=1 parallel.shard=parameters recompute=full",
]
TIME_ERROR = 0.25
MEMORY_ERROR = 0.02

LARGE_RUNS = {
    "Llama-3.1-405B": (
        16384,
        [f"model={BENCH}/models/llama-3.1-405b.json", "batch.global=2048", "data.seq_len=8192"],
    ),
    "DeepSeek-V3": (2048, [f"{BENCH.parent}/recipes/deepseek-v3.yaml"]),
}
MOST_SECONDS = 10
MOST_BYTES = 10**9


def cases(options: argparse.Namespace) -> Iterator[tuple[Shape, int, str]]:
    shapes = [shape for shape in SHAPES if shape.model in options.models]
    yield from ((shape, ranks, "") for ranks in (1, 2) for shape in shapes)
    yield from ((shape, 2, layout) for shape in shapes if shape == SHAPES[0] for layout in LAYOUTS)


def compare(options: argparse.Namespace, shape: Shape, ranks: int, layout: str) -> list[object]:
    common = [*shape.settings(), "device=cpu", f"threads={max(options.threads // ranks, 1)}", "--json"]
    best = run([options.yoke, "plan", *common, *layout.split(), "--devices", ranks]).figures()["layouts"][0]
    bench = [*launcher(ranks), options.yoke, "bench", *common, *best["settings"], f"steps={options.steps}"]
    measured = run(bench, OPEN_MPI).figures()
    time, memory = (best[key] / measured[key] for key in ("step_seconds", "peak_memory_bytes"))
    # The loads of expert ranks are seldom level, and the plan gives only their bounds.
    if best["worst_peak_memory_bytes"] > best["peak_memory_bytes"]:
        memory_met = measured["peak_memory_bytes"] <= best["worst_peak_memory_bytes"]
    else:
        memory_met = abs(memory - 1) <= MEMORY_ERROR
    return [
        shape,
        ranks,
        best["description"],
        f"{best['step_seconds']:.3f} s",
        f"{measured['step_seconds']:.3f} s",
        f"{time:.2f}",
        f"{memory:.3f}",
        verdict(abs(time - 1) <= TIME_ERROR and memory_met),
    ]


def time_planning(options: argparse.Namespace, name: str) -> list[object]:
    devices, settings = LARGE_RUNS[name]
    done = run([options.yoke, "plan", *settings, "--devices", devices, "--hardware", "h100", "--json"])
    met = done.seconds < MOST_SECONDS and done.peak_resident_bytes < MOST_BYTES
    return [name, f"{devices:,}", f"{done.seconds:.1f} s", mebibytes(done.peak_resident_bytes), verdict(met)]


def main() -> None:
    parser = common_options(__doc__)
    models = [shape.model for shape in SHAPES]
    parser.add_argument("--models", nargs="*", choices=models, default=models)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()

    planning = [time_planning(options, name) for name in LARGE_RUNS]
    print_table(
        ["Model", "H100s", "Planned in", "Peak resident", f"Under {MOST_SECONDS} s and 1 GB"], planning
    )
    steps = [compare(options, *case) for case in cases(options)]
    target = f"Within {TIME_ERROR:.0%} and {MEMORY_ERROR:.0%}"
    print_table(
        ["Shape", "Ranks", "Layout", "Predicted", "Measured", "Time's ratio", "Memory's ratio", target], steps
    )
    if options.check and any(row[-1] != verdict(True) for row in planning + steps):
        sys.exit(1)


if __name__ == "__main__":
    run_script(main)
