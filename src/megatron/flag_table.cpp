#include "megatron/flag_table.h"

namespace yoke::megatron {

// The flags are those of Megatron-LM 0.15 and 0.16, and of its and the ROCm fork's example scripts.
//
//   name          takes no value          name+         takes any number
//   name=         takes one               name-*        a family, whose members take any number
//   name=DEFAULT  takes one               name=D:A:B    the same, and the values A and B are refused
//   name+D:A      takes at least one
//
// No family may cover the misspellings of a translated flag.
const std::vector<FlagGroup>& flag_groups() {
  using enum Fate;
  // clang-format off
  static const std::vector<FlagGroup> groups = {
      {own, "yoke's own",
       "help print-config prepare json set+"},

      {translated, "The sizes of `model`",
       "num-layers= encoder-num-layers= hidden-size= ffn-hidden-size= num-attention-heads= kv-channels= "
       "group-query-attention num-query-groups=1 max-position-embeddings="},
      {translated, "Its positions",
       "position-embedding-type=learned_absolute:mrope:relative use-rotary-position-embeddings no-position-embedding "
       "rotary-base=10000 rotary-percent=1 rotary-interleaved rotary-seq-len-interpolation-factor=1 use-rope-scaling "
       "rope-scaling-factor=8 no-rope-freq= window-size= window-attn-skip-freq="},
      {translated, "Its blocks",
       "normalization=LayerNorm norm-epsilon=1e-5 apply-layernorm-1p qk-layernorm swiglu squared-relu "
       "no-bias-gelu-fusion disable-bias-linear add-qkv-bias untie-embeddings-and-output-weights "
       "attention-dropout=0.1 hidden-dropout=0.1 init-method-std=0.02 embedding-init-method-std="},
      {translated, "Its experts",
       "num-experts=0 moe-layer-freq=1 moe-ffn-hidden-size= moe-shared-expert-intermediate-size= moe-shared-expert-gate "
       "enable-shared-expert num-shared-experts= moe-router-topk=2 moe-router-score-function=softmax "
       "moe-router-pre-softmax moe-router-topk-scaling-factor=1 moe-router-num-groups= moe-router-group-topk= "
       "moe-router-enable-expert-bias moe-router-bias-update-rate=0.001 "
       "moe-router-load-balancing-type+aux_loss:sinkhorn moe-aux-loss-coeff+0 moe-z-loss-coeff=0"},
      {translated, "Its latent attention",
       "multi-latent-attention q-lora-rank= kv-lora-rank=32 qk-head-dim=128 qk-pos-emb-head-dim=64 v-head-dim=128 "
       "rope-type= rotary-scaling-factor=1 mscale=1 mscale-all-dim=0"},
      {translated, "`tokenizer`, the model's vocabulary and end token, `megatron.pad_token`",
       "tokenizer-type=GPT2BPETokenizer:BertWordPieceLowerCase:BertWordPieceCase:MultimodalTokenizer:"
       "NullMultimodalTokenizer:SFTTokenizer tokenizer-model= vocab-file= merge-file= vocab-size= padded-vocab-size= "
       "make-vocab-size-divisible-by=128 vocab-extra-ids=0 tiktoken-pattern=v2 legacy-tokenizer "
       "allow-ambiguous-pad-tokens"},
      {translated, "`data.*`, `seed`, `megatron.*`",
       "data-path+ data-args-path= split=969,30,1 train-data-path+ valid-data-path+ test-data-path+ "
       "per-split-data-args-path= mock-data data-cache-path= seq-length= encoder-seq-length= seed=1234 "
       "dataloader-type=single:external no-data-sharding mid-level-dataset-surplus=0.005 eod-mask-loss "
       "reset-position-ids reset-attention-mask calculate-per-token-loss"},
      {translated, "`batch.*`, `steps`, `rows`",
       "micro-batch-size= global-batch-size= rampup-batch-size+ decrease-batch-size-if-needed train-iters= "
       "train-samples= step-batch-size-schedule+"},
      {translated, "`optimizer.*`",
       "optimizer=adam lr= decoupled-lr= adam-beta1=0.9 adam-beta2=0.999 adam-eps=1e-8 "
       "exp-avg-dtype=fp32:fp16:bf16 exp-avg-sq-dtype=fp32:fp16:bf16 "
       "sgd-momentum=0.9 weight-decay=0.01 clip-grad=1"},
      {translated, "`optimizer.*` of Muon",
       "muon-momentum=0.9 muon-use-nesterov muon-nesterov muon-num-ns-steps=5 muon-coefficient-type=quintic "
       "muon-scale-mode=spectral muon-extra-scale-factor=1 muon-tp-mode=duplicated:blockwise "
       "muon-fp32-matmul-prec= muon-use-syrk"},
      {translated, "`schedule.*`",
       "lr-decay-style=linear min-lr=0 decoupled-min-lr= lr-decay-iters= lr-decay-samples= lr-warmup-iters=0 "
       "lr-warmup-samples=0 lr-warmup-fraction= lr-warmup-init=0 lr-wsd-decay-iters= lr-wsd-decay-samples= "
       "lr-wsd-decay-style=exponential weight-decay-incr-style=constant start-weight-decay= end-weight-decay= "
       "use-checkpoint-opt-param-scheduler use-checkpoint-opt_param-scheduler"},
      {translated, "`precision`, `deterministic`, `recompute`, `offload`",
       "bf16 fp16 fp8-format= fp8-recipe=delayed deterministic-mode recompute-activations recompute-granularity= "
       "optimizer-cpu-offload cpu-offloading-num-layers=0 fine-grained-activation-offloading moe-layer-recompute"},
      {translated, "`graph`",
       "cuda-graph-impl= enable-cuda-graph external-cuda-graph"},
      {translated, "`parallel.*`",
       "tensor-model-parallel-size=1 pipeline-model-parallel-size=1 context-parallel-size=1 expert-model-parallel-size=1 "
       "num-layers-per-virtual-pipeline-stage= num-virtual-stages-per-pipeline-rank= use-distributed-optimizer "
       "use-torch-fsdp2 use-megatron-fsdp use-custom-fsdp data-parallel-sharding-strategy=no_shard "
       "num-distributed-optimizer-instances=1"},
      {translated, "`out`, `checkpoint.*`, `resume.from`, `weights`, `stop.*`",
       "save= save-interval= persistent-save-interval= load= ckpt-step= finetune no-load-optim pretrained-checkpoint= "
       "use-checkpoint-args exit-on-missing-checkpoint exit-interval= exit-duration-in-mins= exit-signal-handler "
       "exit-signal=SIGTERM save-retain-interval= distributed-timeout-minutes="},
      {translated, "`eval.*`, `log.*`, `profile`",
       "eval-interval=1000 eval-iters=100 full-validation log-interval=100 log-throughput tensorboard-dir= profile "
       "profile-step-start=10 profile-step-end=12"},

      {accepted, "Kernels",
       "use-mcore-models use-legacy-models transformer-impl= attention-backend= use-flash-attn use-te-activation-func "
       "no-masked-softmax-fusion no-bias-swiglu-fusion no-bias-dropout-fusion no-rope-fusion disable-te-fused-rope "
       "fused-single-qkv-rope use-fused-weighted-squared-relu no-gradient-accumulation-fusion "
       "no-gradient-reduce-div-fusion no-persist-layer-norm cross-entropy-* disable-jit-fuser batch-invariant-mode "
       "cuda-graph-scope+ cuda-graph-warmup-steps= cuda-graph-use-single-mempool cuda-graph-retain-backward-graph "
       "te-rng-tracker enable-experimental keep-fp8-* "
       "fused-padded-mla-attention mla-down-proj-fusion"},
      {accepted, "Experts: yoke has one way to run them, and its tensor ranks divide whole ones",
       "moe-grouped-gemm moe-use-legacy-grouped-gemm moe-permute-fusion moe-router-fusion moe-token-dispatcher-type= "
       "moe-flex-dispatcher-* moe-enable-deepep moe-deepep-* moe-hybridep-* moe-shared-expert-overlap "
       "ep-overlap-early-attn-memory-release expert-tensor-parallel-size= moe-extended-tp"},
      {accepted, "Rounding: yoke's sums, gradients and routers are fp32, and need no loss scale",
       "grad-reduce-in-bf16 main-grads-dtype= accumulate-allreduce-grads-in-fp32 attention-softmax-in-fp32 "
       "apply-query-key-layer-scaling fp16-lm-cross-entropy disable-bf16-reduced-precision-matmul loss-scale= "
       "initial-loss-scale= min-loss-scale= loss-scale-window= hysteresis= use-precision-aware-optimizer "
       "moe-router-dtype= megatron-fsdp-grad-comm-dtype= megatron-fsdp-main-grads-dtype="},
      {accepted, "Communication",
       "sequence-parallel overlap-* no-overlap-p2p-communication tp-comm-* no-tp-comm-* disable-tp-comm-* ddp-* "
       "distributed-backend= distributed-timeout-seconds-* local-rank= no-async-tensor-model-parallel-allreduce disable-async-tensor-model-parallel-allreduce "
       "no-align-* no-scatter-gather-tensors-in-pipeline use-ring-exchange-p2p lazy-mpu-init= use-nccl-ub use-sharp "
       "sharp-enabled-group= disable-symmetric-registration disable-gloo-process-groups nccl-* high-priority-stream-groups+ "
       "create-all-gather-group suggested-communication-unit-size= fsdp-* torch-fsdp2-no-reshard-after-forward "
       "enable-full-sharding-in-hsdp outer-dp-sharding-strategy= use-tp-pp-dp-mapping cp-comm-type+ "
       "hierarchical-context-parallel-sizes+ hybrid-context-parallel max-seqlen-per-dp-cp-rank= train-sync-interval= "
       "use-contiguous-parameters-in-local-ddp"},
      {accepted, "The pipeline: yoke balances its stages itself",
       "pipeline-model-parallel-layout= pipeline-model-parallel-comm-backend= decoder-first-pipeline-num-layers= "
       "decoder-last-pipeline-num-layers= account-for-* standalone-embedding-stage "
       "microbatch-group-size-per-virtual-pipeline-stage= defer-embedding-wgrad-compute wgrad-deferral-limit= "
       "delay-wgrad-compute"},
      {accepted, "Memory",
       "recompute-method= recompute-num-layers= recompute-modules+ distribute-saved-activations offload-modules+ "
       "min-offloaded-tensor-size= optimizer-offload-fraction= use-torch-optimizer-for-cpu-offload no-pin-cpu-* "
       "manual-gc manual-gc-interval= no-manual-gc-eval disable-manual-gc-eval empty-unused-memory-level= "
       "no-clone-scatter-output-in-embedding disable-clone-scatter-output-in-embedding use-cpu-initialization "
       "init-model-with-meta-device no-initialization"},
      {accepted, "Reading data",
       "num-workers= num-dataset-builder-threads= no-mmap-bin-files no-create-attention-mask-in-dataloader "
       "dataloader-fast-cache-load dataloader-defer-npy-index-mmap per-dataset-sequences-path= "
       "object-storage-cache-path= s3-cache-path= disable-msc tokenizer-metadata= tokenizer-hf-* trust-remote-code"},
      {accepted, "Checkpoints: yoke's have one format, hold the optimizer's state and need no random state",
       "ckpt-format= auto-detect-ckpt-format use-dist-ckpt dist-ckpt-* distrib-optim-fully-reshardable-mem-efficient "
       "ckpt-fully-parallel-* no-ckpt-fully-parallel-save disable-ckpt-fully-parallel-save ckpt-assume-constant-structure "
       "async-save use-persistent-ckpt-worker no-save-optim no-save-rng no-load-rng load-main-params-from-ckpt "
       "no-strict-fsdp-dtensor-load disable-strict-fsdp-dtensor-load use-mp-args-from-checkpoint-args "
       "no-use-tokenizer-model-from-checkpoint-args disable-use-tokenizer-model-from-checkpoint-args "
       "override-opt-param-scheduler override-opt_param-scheduler"},
      {accepted, "Megatron's checks of itself",
       "rerun-mode= no-check-for-nan-in-loss-and-grad check-for-* check-weight-hash-across-dp-replicas-interval= "
       "test-mode"},
      {accepted, "Not read by Megatron Core's GPT in training",
       "openai-gelu onnx-safe= apply-residual-connection-post-layernorm decoder-num-layers= decoder-seq-length= "
       "mrope-section+ relative-attention-* inference-* no-inference-* flash-decode max-tokens-to-oom= "
       "decode-only-cuda-graphs use-legacy-static-engine enable-chunked-prefill disable-chunked-prefill "
       "mlp-chunks-for-prefill= symmetric-ar-type= bert-* output-bert-embeddings mask-* short-seq-prob= sample-rate= "
       "ict-* biencoder-* retriever-* indexer-* titles-data-path= evidence-data-path= block-data-path= embedding-path= "
       "query-in-block-prob= use-one-sent-docs vision-* dino-* swin-backbone-type= img-h= img-w= num-classes= "
       "num-channels= patch-dim= classes-fraction= data-per-class-fraction= head-lr-mult= iter-per-epoch= "
       "cache-mla-latents moe-pad-experts-for-cuda-graph-inference max-padding-length= dataset="},

      {unhonoured, "yoke contacts no service: docs/monitoring.md shows how to send a run to Weights & Biases",
       "wandb-* one-logger-* no-one-logger app-tag-*"},
      {unhonoured, "TensorBoard gets the figures of `metrics.jsonl` at every step, with times, memory and GPU power",
       "tensorboard-log-interval= tensorboard-queue-size= log-timers-to-tensorboard log-memory-to-tensorboard "
       "log-validation-ppl-to-tensorboard log-world-size-to-tensorboard log-batch-size-to-tensorboard "
       "no-log-loss-scale-to-tensorboard disable-log-loss-scale-to-tensorboard log-energy log-device-memory-used "
       "log-memory-interval="},
      {unhonoured, "`--profile` traces the actions of all ranks, and neither single kernels nor memory",
       "profile-ranks+ use-pytorch-profiler record-memory-history memory-snapshot-path="},
      {unhonoured, "yoke always watches for slow ranks, in its own way",
       "log-straggler straggler-* disable-straggler-on-startup"},
      {unhonoured, "Other logs: a run's figures are in its `metrics.jsonl`",
       "log-params-norm log-num-zeros-in-grad log-progress log-max-attention-logit logging-level= timing-log-* "
       "no-barrier-with-level-1-timing config-logger-dir= run-workload-inspector-server dump-param-to-param-group-map= "
       "save-wgrads-interval= save-dgrads-interval= moe-per-layer-logging"},
      {unhonoured, "Other ways to save and restart: yoke saves by `--save-interval` and at a signal",
       "non-persistent-* replication replication-* exit-signal-handler-for-* adlr-* inprocess-* "
       "enable-ft-package calc-ft-timeouts ft-num-warmup-iters="},

      {refused, "yoke drops no token, so its experts have no capacity",
       "moe-expert-capacity-factor=-1",
       "moe-pad-expert-input-to-capacity moe-token-drop-policy="},
      {refused, "yoke's routers follow their own logits, without noise, forcing or replay",
       "moe-input-jitter-eps=0 moe-router-force-load-balancing moe-enable-routing-replay"},
      {refused, "yoke cannot make experts from a dense model's weights",
       "moe-use-upcycling",
       "moe-upcycling-granularity="},
      {refused, "yoke has no multi-token prediction, and trains the main model without these",
       "mtp-num-layers=0",
       "mtp-*"},
      {refused, "these belong to the ROCm fork's `pretrain_deepseek.py`, whose model is not Megatron Core's; that one "
                "takes `--multi-latent-attention`, `--qk-head-dim` and `--qk-pos-emb-head-dim`",
       "qk-nope-head-dim= qk-rope-head-dim= patch-tokenizer-type="},
      {refused, "yoke has no fp4, and one recipe for fp8",
       "fp4-format= te-precision-config-file= kitchen-config-file= kitchen-recipe-number=",
       "fp8-margin= fp8-interval= fp8-amax-* fp8-param-gather fp8-quantizer-factory= "
       "fp8-dot-product-attention fp8-multi-head-attention "
       "fp4-* no-fp8-wgrad disable-fp8-wgrad first-last-layers-bf16 num-layers-at-* use-kitchen-attention "
       "kitchen-attention-backend= reuse-grad-buf-for-mxfp8-param-ag moe-router-padding-for-*"},
      {refused, "yoke lacks these layers",
       "spec=local is-hybrid-model hybrid-override-pattern= hybrid-attention-ratio=0 hybrid-mlp-ratio=0 "
       "heterogeneous-layers-* experimental-attention-variant= moe-latent-size= retro-add-retriever "
       "retro-project-dir= enable-gpt-oss",
       "mamba-* disable-mamba-mem-eff-path dsa-* linear-* retro-*"},
      {refused, "yoke's model lacks these forms",
       "softmax-type=vanilla attention-output-gate qk-l2-norm qk-clip quick-geglu glu-linear-offset=0 "
       "activation-func-clamp-value= fp32-residual-connection init-method-xavier-uniform data-parallel-random-init "
       "extra-vocab-size=0 attention-sink-k=0 moe-apply-probs-on-input",
       "qk-clip-*"},
      {refused, "yoke's optimizers lack these",
       "main-params-dtype=fp32 apply-wd-to-qk-layernorm "
       "no-weight-decay-cond-type= muon-no-split-qkv muon-scalar-optimizer=adam"},
      {refused, "yoke cannot draw its samples or batches in these ways",
       "fim-data iterations-to-skip+ result-rejected-tracker-filename= phase-transition-iterations= "
       "multiple-validation-sets renormalize-blend-weights dataloader-inter-document-masking",
       "fim-*"},
      {refused, "yoke cannot add tokens to a tokenizer",
       "tokenizer-special-tokens+ tiktoken-special-tokens+ tiktoken-num-special-tokens=1000 "
       "tokenizer-sentencepiece-legacy"},
      {refused, "`yoke megatron` only pretrains, from flags; `yoke eval` evaluates and `yoke export` converts",
       "skip-train sft perform-rl-step ckpt-convert-* export-* modelopt-enabled finetune-hf-dataset= yaml-cfg= "
       "fake-process-group error-injection-rate=0 train-mode=pretrain",
       "sft-* rl-* no-rl-* grpo-* langrl-* no-langrl-* refit-method= finetune-data-split= error-injection-type="},
      {refused, "Megatron itself no longer takes these",
       "batch-size= warmup= model-parallel-size= checkpoint-activations encoder-tensor-model-parallel-size=0 "
       "encoder-pipeline-model-parallel-size=0 pipeline-model-parallel-split-rank="},

      {launcher, "these belong to torchrun's command. Replace all of `torchrun ... pretrain_gpt.py` with "
                 "`mpirun -n RANKS yoke megatron` or `srun yoke megatron`",
       "nproc_per_node= nproc-per-node= nnodes= node_rank= node-rank= master_addr= master-addr= master_port= "
       "master-port= rdzv_* rdzv-* max_restarts= max-restarts= standalone tee= redirects= role="},
  };
  // clang-format on
  return groups;
}

}  // namespace yoke::megatron
