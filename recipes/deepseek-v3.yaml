# DeepSeek-V3 from fresh weights, on 2048 H100: the stage before the context is lengthened.
#   yoke plan recipes/deepseek-v3.yaml --devices 2048 --hardware h100
#   srun -n 2048 yoke train recipes/deepseek-v3.yaml data.train=corpus/
# The settings are those of its technical report. That run also used block-scaled fp8 and multi-token prediction,
# lowered the rate once more for its last 167B tokens, and froze the routers' biases for its last 500B.
model:
  model_type: deepseek_v3
  vocab_size: 129280
  hidden_size: 7168
  intermediate_size: 18432
  num_hidden_layers: 61
  first_k_dense_replace: 3
  num_attention_heads: 128
  num_key_value_heads: 128
  q_lora_rank: 1536
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  n_routed_experts: 256
  n_shared_experts: 1
  num_experts_per_tok: 8
  moe_intermediate_size: 2048
  n_group: 8
  topk_group: 4
  norm_topk_prob: true
  routed_scaling_factor: 2.5
  num_nextn_predict_layers: 0
  initializer_range: 0.006
  rms_norm_eps: 1.0e-6
  tie_word_embeddings: false
  max_position_embeddings: 4096
  rope_theta: 10000.0
  bos_token_id: 0
  eos_token_id: 1
tokenizer: deepseek-ai/DeepSeek-V3-Base
out: ../runs/deepseek-v3
tokens: 14.8T
parallel: auto

data:
  seq_len: 4096

batch:
  global: 15360
  ramp: [3072, 1024, 114.5M]  # Over the first 469B tokens. The report does not give the increment.

optimizer:
  lr: 2.2e-4
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip: 1.0

schedule:
  name: wsd
  clock: rows
  warmup: 6.144M  # 2000 steps.
  length: 3491M   # The rate holds until 10T tokens, and has fallen by 14.3T.
  decay: 1050M
  decay_shape: cosine
  min_lr: 2.2e-5

moe:
  aux_loss: 0.0001
  bias_rate: 0.001
