# A run of yoke, in format 1
model: /tmp/stored-muon-1/model.json
weights: auto
out: "."
tokenizer: bytes
tokenizer_rules: auto
tokenizer_size: auto
task: pretrain
steps: 6
rows: off
tokens: off
epochs: off
seed: 1234
data:
  train: /tmp/stored-muon-1/text.txt
  valid: off
  test: off
  valid_fraction: 0
  cache: /tmp/stored-muon-1/cache
  field: text
  skip_bad: false
  skip: off
  seq_len: 8
  order: shuffled
  isolate_documents: false
  pack: true
  chat_template: auto
batch:
  global: 2
  micro: 2
  ramp: off
optimizer:
  name: muon
  lr: 0.05
  embedding_lr: auto
  betas: [0.9, 0.95]
  eps: 1.0e-08
  momentum: 0.95
  nesterov: true
  ns_steps: 5
  ns_coefficients: simple
  adjust_lr: match_rms_adamw
  update_scale: 1
  weight_decay: 0.1
  coupled_decay: false
  decay_embedding: true
  clip: 1
schedule:
  name: cosine
  clock: steps
  warmup: 0
  warmup_fraction: off
  start_lr: 0
  min_lr: 0.005
  embedding_min_lr: auto
  length: auto
  decay: auto
  decay_shape: linear
  weight_decay: constant
  start_weight_decay: off
megatron:
  split: off
  surplus: 0.005
  mock_data: false
  loader: single
  data_sharding: true
  loss_averaging: tokens
  micro_batch: auto
  data_ranks: auto
  eod_mask_loss: false
  reset_position_ids: false
  reset_attention_mask: false
  pad_token: off
device: cpu
threads: 1
precision: fp32
deterministic: false
recompute: none
offload: none
moe:
  aux_loss: auto
  z_loss: auto
  bias_rate: auto
lora:
  rank: off
  alpha: auto
  targets: all
  dropout: 0
  rank_stabilised: false
  base: full
dpo:
  beta: 0.1
parallel:
  auto: false
  tensor: 1
  pipeline: 1
  context: 1
  expert: 1
  shard: optimizer
  shard_group: all
  schedule: 1f1b
  chunks: 2
checkpoint:
  every: 15m
  keep: 3
  keep_every: off
resume:
  from: off
eval:
  every: auto
  rows: off
stop:
  at_step: 3
  every: off
  after: off
  hang_after: 10m
log:
  style: yoke
  every: auto
  throughput: false
  tensorboard: off
profile: off
submit:
  setup: off
  wrapper: off
  launcher: auto
  restart: auto
  signal_before: auto
  tries: 3
# Chosen again at each launch, unless changed above: parallel.tensor=1 parallel.pipeline=1 parallel.context=1 parallel.expert=1 parallel.shard=optimizer parallel.shard_group=all parallel.schedule=1f1b parallel.chunks=2 recompute=none offload=none batch.micro=2
