"""Fine-tunes with LoRA beside trl with peft, and prints the comparison as Markdown.

Both sides pack the same Alpaca file into rows of one length, and train the replies only. yoke is
held to the best speed and to the least memory among the peer's variants.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import (
    BENCH,
    TEST_DATA,
    common_options,
    mebibytes,
    print_table,
    run,
    run_script,
    tcmalloc,
    verdict,
)

SPEEDUP = 2.0
SHARE_OF_MEMORY = 0.6
RANK = 16
WARM_UP = 2  # Steps.
# Each variant's flags, and whether it has tcmalloc.
VARIANTS = {
    "eager, tcmalloc": ([], True),
    "compiled, tcmalloc": (["--compile"], True),
    "checkpointing, tcmalloc": (["--checkpointing"], True),
    "checkpointing, glibc": (["--checkpointing"], False),
}


def ours(options: argparse.Namespace, *settings: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        out = Path(name) / "run"
        command = [options.yoke, "train", "task=sft", f"model={options.model}", f"lora.rank={RANK}"]
        command += [f"data.train={options.data}", f"data.cache={name}/cache", f"out={out}"]
        command += [f"data.seq_len={options.seq_len}", f"batch.global={options.rows}", "batch.micro=1"]
        command += [f"steps={WARM_UP + options.steps}", f"precision={options.precision}"]
        finished = run([*command, f"device={options.device}", f"threads={options.threads}", *settings])
        steps = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    trained = sum(step["trained_tokens"] for step in steps[WARM_UP:])
    return {
        "trained_per_second": trained / (steps[-1]["time"] - steps[WARM_UP - 1]["time"]),
        "peak_resident_bytes": finished.peak_resident_bytes,
    }


def peer(options: argparse.Namespace, variant: str) -> dict[str, Any]:
    flags, has_tcmalloc = VARIANTS[variant]
    command = [sys.executable, BENCH / "peer_trl.py", options.model, options.data, f"--rank={RANK}"]
    command += [f"--rows={options.rows}", f"--seq-len={options.seq_len}", f"--warm-up={WARM_UP}"]
    command += [f"--steps={options.steps}", f"--threads={options.threads}"]
    environment = {"LD_PRELOAD": tcmalloc() if has_tcmalloc else "", "OMP_NUM_THREADS": str(options.threads)}
    return run([*command, f"--precision={options.precision}", *flags], environment).figures()


def main() -> None:
    parser = common_options(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=TEST_DATA / "chat" / "alpaca_en_demo.json")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--rows", type=int, default=1, help="in a step, one at a time")
    parser.add_argument("--steps", type=int, default=5, help="that are timed")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options = parser.parse_args()

    own = {"yoke": ours(options), "yoke, recompute=full": ours(options, "recompute=full")}
    peers = {f"trl, {variant}": peer(options, variant) for variant in options.variants}
    first = next(iter(peers.values()))
    print(f"{options.model}, LoRA of rank {RANK}, {options.rows} x {options.seq_len} tokens a step,")
    print(f"{options.precision}, {options.threads} threads. The peer is {first['versions']},")
    print(f"whose imports take {mebibytes(first['imported_bytes'])}.\n")
    print_table(
        ["Trainer", "Trained tokens/s", "Peak resident memory"],
        [
            [name, f"{figures['trained_per_second']:,.0f}", mebibytes(figures["peak_resident_bytes"])]
            for name, figures in (own | peers).items()
        ],
    )

    # One run of yoke, with its defaults, has to meet both.
    speedup = own["yoke"]["trained_per_second"] / max(p["trained_per_second"] for p in peers.values())
    share = own["yoke"]["peak_resident_bytes"] / min(p["peak_resident_bytes"] for p in peers.values())
    fast, small = speedup >= SPEEDUP, share <= SHARE_OF_MEMORY
    print_table(
        ["Against the peer's best", "Ratio", "Target"],
        [
            ["Speed", f"{speedup:.2f}x", f"{SPEEDUP}x: {verdict(fast)}"],
            ["Memory", f"{share:.0%}", f"{SHARE_OF_MEMORY:.0%}: {verdict(small)}"],
        ],
    )
    if options.check and not (fast and small):
        sys.exit(1)


if __name__ == "__main__":
    run_script(main)
