model: model.json
tokenizer: bytes
out: run
steps: 6
precision: fp32
data: {train: text.txt, seq_len: 8}
batch: {global: 2}
optimizer: {name: muon, lr: 0.05}
