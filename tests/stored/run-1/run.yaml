model: model.json
tokenizer: bytes
out: run
steps: 6
precision: fp32
data: {train: pairs.jsonl, valid_fraction: 0.25, seq_len: 24}
batch: {global: 2}
optimizer: {name: sgd, lr: 0.5}
task: dpo
eval: {every: 3}
