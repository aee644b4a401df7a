"""Trains a short form of recipes/shakespeare.yaml in each low precision and with each optimizer, and gives
the validation loss over that of AdamW in bf16.
"""

import argparse
import functools
import json
import sys
import tempfile
from pathlib import Path

from measure import BENCH, SHAKESPEARE, common_options, print_table, run, run_script, verdict

RECIPE = BENCH.parent / "recipes" / "shakespeare.yaml"
EXCESS = 0.01
BASELINE = "bf16"
# The recipe's rate, doubled again and again. It was chosen for a longer run.
RATES = [1e-3 * 2**doublings for doublings in range(6)]

# The settings in which each variant differs from the baseline.
VARIANTS = {
    "fp8": ["precision=fp8"],
    "adamw8bit": ["optimizer.name=adamw8bit"],
}


def validation_loss(options: argparse.Namespace, settings: list[str]) -> float:
    common = [f"device={options.device}", f"threads={options.threads}", "precision=bf16"]
    common += [f"steps={options.steps}", f"eval.every={options.steps}", f"seed={options.seed}"]
    common += [f"data.train={options.text}"]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "run"
        run([options.yoke, "train", RECIPE, f"out={out}", *common, *settings])
        return float(json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])["valid_loss"])


def report_muon(options: argparse.Namespace, baseline: float) -> None:
    """Each optimizer gets its best rate. Each try is a whole run, as a loss from the middle of a schedule
    has not had its decay.
    """

    @functools.cache
    def loss_of(name: str, rate: float, steps: int) -> float:
        if (name, rate, steps) == ("adamw", RATES[0], options.steps):
            return baseline
        settings = [f"optimizer.name={name}", f"optimizer.lr={rate}", "schedule.min_lr=auto"]
        return validation_loss(argparse.Namespace(**vars(options) | {"steps": steps}), settings)

    short = options.steps * 6 // 10
    adamw = {rate: loss_of("adamw", rate, options.steps) for rate in RATES}
    muon = {rate: loss_of("muon", rate, short) for rate in RATES}
    print_table(
        ["`optimizer.lr`", f"AdamW, {options.steps} steps", f"Muon, {short} steps"],
        [[f"{rate:g}", f"{adamw[rate]:.4f}", f"{muon[rate]:.4f}"] for rate in RATES],
    )
    goal, best_rate = min(adamw.values()), min(muon, key=muon.__getitem__)
    rows = []
    for tenths in range(4, 11):
        steps = options.steps * tenths // 10
        loss = loss_of("muon", best_rate, steps)
        rows.append([str(steps), f"{loss:.4f}", f"{loss / goal:.4f}"])
        if loss <= goal:
            break
    print_table([f"Muon's steps at {best_rate:g}", "Validation loss", "Over AdamW's best"], rows)


def report(options: argparse.Namespace) -> bool:
    baseline = validation_loss(options, [])
    losses = {name: validation_loss(options, VARIANTS[name]) for name in options.variants}
    met = {name: loss <= baseline * (1 + EXCESS) for name, loss in losses.items()}
    rows = [
        [name, f"{loss:.4f}", f"{loss / baseline:.4f}", f"at most {1 + EXCESS}: {verdict(met[name])}"]
        for name, loss in losses.items()
    ]
    header = ["Variant", "Validation loss", f"Over {BASELINE} AdamW", "Target"]
    print_table(header, [[f"{BASELINE} AdamW", f"{baseline:.4f}", "1", ""], *rows])
    if options.muon:
        report_muon(options, baseline)
    return all(met.values())


def main() -> None:
    parser = common_options(__doc__, ("cpu", "cuda", "hip", "emulated"))
    parser.add_argument("--variants", nargs="*", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--muon", action="store_true", help="find its steps to AdamW's best loss")
    parser.add_argument("--text", type=Path, default=SHAKESPEARE, help="the text to train on")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1234)
    options = parser.parse_args()
    met = report(options)
    sys.exit(options.check and not met)


if __name__ == "__main__":
    run_script(main)
