"""Trains a small mixture of experts on real text, beside a dense model of the same active size."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import BENCH, SHAKESPEARE, common_options, print_table, run, run_script, verdict

RECIPES = BENCH.parent / "recipes"
MOST_LOAD = 2.0
MOST_LOSS = 1.02
LAST_STEPS = 100


def dense_twin(config: dict[str, Any]) -> dict[str, Any]:
    """Its MLP is as wide as the experts that a token picks."""
    width = config["intermediate_size"] * config["num_experts_per_tok"]
    kept = {key: value for key, value in config.items() if "expert" not in key and "router" not in key}
    return kept | {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "intermediate_size": width}


def train(options: argparse.Namespace, config: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The model's description, and the metrics of each step."""
    with tempfile.TemporaryDirectory() as name:
        model, out = Path(name, "config.json"), Path(name, "run")
        model.write_text(json.dumps(config))
        text = [f"data.train={options.text}"]
        settings = [f"model={model}", f"out={out}", f"threads={options.threads}", "device=cpu", *text]
        run([options.yoke, "train", RECIPES / "shakespeare.yaml", *settings])
        lines = (out / "metrics.jsonl").read_text().splitlines()
        return run([options.yoke, "inspect", model, "--json"]).figures(), [json.loads(line) for line in lines]


def main() -> None:
    parser = common_options(__doc__)
    parser.add_argument("--text", type=Path, default=SHAKESPEARE, help="the text to train on")
    options = parser.parse_args()
    config = json.loads((RECIPES / "experts.json").read_text())
    runs = {"Experts": train(options, config), "Dense": train(options, dense_twin(config))}

    losses = {name: steps[-1]["valid_loss"] for name, (_, steps) in runs.items()}
    rows = [
        [name, f"{model['parameters']:,}", f"{model['active_parameters']:,}", f"{losses[name]:.3f}"]
        for name, (model, _) in runs.items()
    ]
    print_table(["Model", "Parameters", "Active", "Validation loss"], rows)
    ratio = losses["Experts"] / losses["Dense"]
    load = max(step["max_expert_load"] for step in runs["Experts"][1][-LAST_STEPS:])
    results = [ratio <= MOST_LOSS, load < MOST_LOAD]
    print(
        f"The loss with experts is {ratio:.3f} of the dense one (target {MOST_LOSS}: {verdict(results[0])})."
    )
    print(f"In the last {LAST_STEPS} steps, the busiest expert has at most {load:.2f} times the mean load")
    print(f"(target under {MOST_LOAD:.0f}: {verdict(results[1])}).")
    sys.exit(options.check and not all(results))


if __name__ == "__main__":
    run_script(main)
