#include <set>

#include "megatron/review.h"
#include "megatron/translating.h"

namespace yoke::megatron {
namespace {

TEST(Translate, WhatIsLeftOutHasMegatronsDefaultAndNotYokes) {
  // clang-format off
  expect_values(least, {
      {"out", "off"}, {"seed", "1234"}, {"data.order", "megatron"}, {"megatron.split", "[969, 30, 1]"},
      {"megatron.loader", "single"}, {"megatron.loss_averaging", "microbatches"}, {"batch.global", "6"},
      {"optimizer.betas", "[0.9, 0.999]"}, {"optimizer.weight_decay", "0.01"}, {"optimizer.clip", "1"},
      {"schedule.name", "linear"}, {"schedule.clock", "rows"}, {"schedule.warmup", "0"}, {"schedule.min_lr", "0"},
      {"precision", "fp32"}, {"parallel.shard", "none"}, {"eval.every", "1000"}, {"eval.rows", "600"},
      {"log.every", "100"}}, 3);
  // clang-format on
  EXPECT_EQ(model_for(least), Json::parse(R"({"model_type": "megatron", "num_layers": 4, "hidden_size": 96,
    "num_attention_heads": 4, "max_position_embeddings": 32, "vocab_size": 384, "true_vocab_size": 301,
    "eos_token_id": 300})"));
}

TEST(Translate, EachFlagReachesItsSetting) {
  // clang-format off
  const std::vector<std::pair<std::string, Values>> cases = {
      {"--global-batch-size 8 --lr-warmup-iters 3 --lr-decay-iters 7 --lr-warmup-init 1e-4 --eval-iters 5",
       {{"steps", "10"}, {"schedule.warmup", "24"}, {"schedule.length", "56"}, {"eval.rows", "40"}}},
      {"--lr-decay-style WSD --lr-wsd-decay-iters 4 --lr-warmup-fraction .25",
       {{"schedule.name", "wsd"}, {"schedule.decay", "8"}, {"schedule.decay_shape", "exponential"},
        {"schedule.warmup_fraction", "0.25"}}},
      {"--lr-decay-style inverse-square-root --decoupled-lr 0.5 --decoupled-min-lr 0.25",
       {{"schedule.name", "inverse_sqrt"}, {"optimizer.embedding_lr", "0.5"}, {"schedule.embedding_min_lr", "0.25"}}},
      {"--weight-decay-incr-style cosine --start-weight-decay 0.25 --end-weight-decay 0.5",
       {{"schedule.weight_decay", "cosine"}, {"schedule.start_weight_decay", "0.25"}, {"optimizer.weight_decay", "0.5"}}},
      {"--optimizer sgd --adam-beta2 0.5 --clip-grad 0 --embedding-init-method-std 1",
       {{"optimizer.name", "sgd"}, {"optimizer.momentum", "0.9"}, {"optimizer.coupled_decay", "true"},
        {"optimizer.clip", "0"}, {"optimizer.decay_embedding", "false"}}},
      {"--cuda-graph-impl none", {{"graph", "off"}}},
      {"--cuda-graph-impl local --cuda-graph-scope attn mlp", {{"graph", "auto"}}},
      {"--enable-cuda-graph", {{"graph", "auto"}}},
      {"--use-precision-aware-optimizer --exp-avg-dtype fp8 --exp-avg-sq-dtype fp8", {{"optimizer.name", "adamw8bit"}}},
      {"--optimizer muon --adam-eps 0.5",
       {{"optimizer.name", "muon"}, {"optimizer.momentum", "0.9"}, {"optimizer.nesterov", "false"}, {"optimizer.eps", "0.5"},
        {"optimizer.ns_coefficients", "quintic"}, {"optimizer.adjust_lr", "match_rms_adamw"}, {"optimizer.update_scale", "5"}}},
      {"--optimizer dist_muon --muon-use-nesterov --muon-num-ns-steps 3 --muon-scale-mode shape_scaling "
       "--muon-extra-scale-factor 0.5",
       {{"optimizer.nesterov", "true"}, {"optimizer.ns_steps", "3"}, {"optimizer.adjust_lr", "original"},
        {"optimizer.update_scale", "0.5"}}},
      {"--dataloader-type cyclic --no-data-sharding --calculate-per-token-loss --eod-mask-loss --seed 0",
       {{"megatron.loader", "cyclic"}, {"megatron.data_sharding", "false"}, {"megatron.loss_averaging", "tokens"},
        {"megatron.eod_mask_loss", "true"}, {"megatron.reset_position_ids", "false"}, {"seed", "0"}}},
      {"--split '99,1' --eval-iters -1 --data-cache-path /c",
       {{"megatron.split", "[99, 1, 0]"}, {"eval.rows", "0"}, {"data.cache", "/c"}}},
      {"--fp16 --recompute-granularity full --optimizer-cpu-offload --cpu-offloading-num-layers 1",
       {{"precision", "bf16"}, {"recompute", "full"}, {"offload", "all"}}},
      {"--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --context-parallel-size 2",
       {{"parallel.pipeline", "2"}, {"parallel.context", "2"}, {"parallel.schedule", "interleaved"},
        {"parallel.chunks", "2"}}},
      {"--use-torch-fsdp2", {{"parallel.shard", "parameters"}}},
      {"--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads", {{"parallel.shard", "gradients"}}},
      {"--save /no/run --save-interval 5 --save-retain-interval 20 --distributed-timeout-minutes 45",
       {{"checkpoint.keep", "1"}, {"checkpoint.keep_every", "20"}, {"stop.hang_after", "45m"}}},
      {"--save /no/run --save-interval 5 --exit-interval 4 --log-throughput",
       {{"out", "/no/run"}, {"checkpoint.every", "5"}, {"stop.every", "4"}, {"log.throughput", "true"}}},
      {"--set device=cpu rows=64 --bf16 --set precision=fp32",
       {{"device", "cpu"}, {"rows", "64"}, {"steps", "off"}, {"precision", "fp32"}}}};
  // clang-format on
  for (const auto& [line, wanted] : cases) expect_values(least + line, wanted);
  expect_values(least +
                    "--tensor-model-parallel-size 2 --use-distributed-optimizer "
                    "--num-distributed-optimizer-instances 2",
                {{"batch.global", "8"}, {"parallel.shard", "optimizer"}, {"parallel.shard_group", "2"}}, 8);
  expect_values(sizes + null_tokenizer +
                    "--mock-data --train-samples 99 --lr-warmup-samples 7 --global-batch-size 8 "
                    "--rampup-batch-size 2 2 30",
                {{"rows", "99"},
                 {"schedule.warmup", "7"},
                 {"batch.ramp", "[2, 2, 30]"},
                 {"megatron.mock_data", "true"},
                 {"megatron.split", "[1, 1, 1]"}});
}

TEST(Translate, Fp8HasOneRecipe) {
  const std::string fp8 = least + "--bf16 --fp8-format ";
  expect_values(fp8 + "hybrid --fp8-recipe tensorwise", {{"precision", "fp8"}});
  expect_values(fp8 + "hybrid --fp8-amax-history-len 16", {{"precision", "fp8"}});
  EXPECT_TRUE(is_refused(fp8 + "e4m3", {"--fp8-format", "hybrid"}));
  EXPECT_TRUE(is_refused(fp8 + "hybrid --fp8-recipe mxfp8", {"--fp8-recipe", "tensorwise"}));
  EXPECT_TRUE(is_refused(fp8 + "hybrid --no-fp8-wgrad", {"--no-fp8-wgrad"}));
}

TEST(Translate, EvenStagesOfTheBatchAreARamp) {
  const std::string flag = least + "--step-batch-size-schedule ";
  // NVIDIA's GPT-3 script once gave this as --rampup-batch-size, with the same 5859375 samples.
  expect_values(flag + R"("0:16 2.4B:320 4.8B:624 7.2B:928 9.6B:1232 12B:1536" --seq-length 2048)",
                {{"batch.ramp", "[16, 304, 5859375]"}, {"batch.global", "1536"}});
  expect_values(flag + "0:6 --global-batch-size 6", {{"batch.ramp", "off"}, {"batch.global", "6"}});
  EXPECT_TRUE(is_refused(flag + "0:2,160:4,320:8", {"equal amounts"}));
  EXPECT_TRUE(is_refused(flag + "160:4", {"begin at 0"}));
  EXPECT_TRUE(is_refused(flag + "0:2 4", {"TOKENS:BATCH"}));
  EXPECT_TRUE(is_refused(flag + "0:2 160:4 --global-batch-size 8", {"is not 4"}));
}

TEST(Translate, APrintedRunKeepsTheCyclicOrderOfItsLaunch) {
  const std::string flags = least + "--dataloader-type cyclic --print-config";
  expect_values(flags, {{"megatron.data_ranks", "3"}}, 3);
  expect_values(flags, {{"megatron.data_ranks", "auto"}}, 1);
}

TEST(Translate, WhatCouldOnlyBeIgnoredIsRefused) {
  EXPECT_TRUE(is_refused(least + "--load /nowhere --ckpt-step 7", {"--ckpt-step 7"}));
  EXPECT_TRUE(is_refused(least + "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 3",
                         {"more layers than"}));
  EXPECT_TRUE(is_refused(least + "--fp4-format e2m1 --window-size 3,3 --tensorbord-dir x",
                         {"--fp4-format", "--window-size 3,3", "mean --tensorboard-dir"}));
}

TEST(Translate, TheModelHasTheFlagsThatActOnIt) {
  const Json model =
      model_for(least +
                "--swiglu --use-rotary-position-embeddings --rotary-base 500000 --num-query-groups 2 "
                "--hidden-dropout 0.1 "
                "--no-rope-freq ([0]+[1])*2 --window-size (7,0) --tensor-model-parallel-size 2");
  EXPECT_EQ(model["position_embedding_type"], "rope");
  EXPECT_EQ(model["rotary_base"], 500000);
  EXPECT_EQ(model["no_rope_freq"], Json::parse("[0, 1, 0, 1]"));
  EXPECT_EQ(model["window_size"], Json::parse("[7, 0]"));
  EXPECT_EQ(model["vocab_size"], 512);
  EXPECT_FALSE(model.contains("num_query_groups"));
  EXPECT_FALSE(model.contains("hidden_dropout"));
  EXPECT_EQ(model_for(least + "--group-query-attention")["num_query_groups"], 1);
}

TEST(Translate, FlagsAreTypedAsArgparseTakesThem) {
  EXPECT_EQ(to_yaml(settings_for(least + "--seed=1 --data-path /x /y --lr=.5 --seed 7 --data-path=/d/b")),
            to_yaml(settings_for(without_data + "--lr 5.0e-1 --seed 7 --data-path /d/b")));
}

TEST(Translate, DataComesFromAnyOfMegatronsFlagsAndPathsStayText) {
  const TempDir dir;
  const std::vector<SourceName> blend = {{"/d/[a]#", 0.25}, {"/d/b,c", 3}};
  const std::string words = "0.25 /d/[a]# 3 /d/b,c";
  const std::string list = dir.write("list",
                                     "\xEF\xBB\xBF"
                                     "0.25 /d/[a]#\r\n\r\n3\t/d/b,c\r\n");
  const std::string splits =
      dir.write("splits", R"({"train": ")" + words + R"(", "valid": ["/v"], "test": null})");
  for (const std::string& line : {"--data-path " + words, "--train-data-path " + words,
                                  "--data-args-path " + list, "--per-split-data-args-path " + splits}) {
    EXPECT_EQ(settings_for(without_data + line).data.train, blend) << line;
  }
  expect_values(without_data + "--per-split-data-args-path " + splits,
                {{"data.valid", "/v"}, {"data.test", "off"}});
  expect_values(without_data + "--train-data-path /t", {{"eval.rows", "0"}, {"megatron.split", "off"}});
}

TEST(Translate, EveryFlagThatCannotRunIsInOneMessage) {
  EXPECT_TRUE(is_refused(
      "--nproc_per_node 8 pretrain_gpt.py " + least +
          "--mtp-num-layers 1 --mtp-loss-scaling-factor 2 --fp4-format=e2m1 --muon-tp-mode blockwise "
          "--hiden-size 4 --bf16=1 "
          "--swiglu device=cpu --seed",
      {"--nproc_per_node 8, pretrain_gpt.py", "--mtp-num-layers 1, --mtp-loss-scaling-factor 2",
       "--fp4-format e2m1", "--muon-tp-mode blockwise", "Did you mean --hidden-size?",
       "--bf16: it takes no value", "Put --set before", "--seed: its value is missing"}));
  EXPECT_TRUE(
      is_refused("--mock-data --hidden-size 8", {"--num-layers", "--seq-length", "--train-iters", "--lr"}));
}

TEST(Translate, ABadValueIsRefusedUnderItsFlagsName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--num-layers 0", "--num-layers"},
      {"--lr fast", "--lr"},
      {"--min-lr 1", "--min-lr"},
      {"--adam-beta1 1", "--adam-beta1"},
      {"--exp-avg-dtype fp8", "--exp-avg-sq-dtype"},
      {"--hidden-dropout 2", "--hidden-dropout"},
      {"--group-query-attention --num-query-groups 3", "--num-query-groups"},
      {"--normalization rms", "RMSNorm"},
      {"--split 0,1", "--split"},
      {"--data-path 1 /a /b", "WEIGHT PREFIX"},
      {"--mock-data", "--data-path"},
      {"--train-samples 5", "--train-samples"},
      {"--lr-decay-samples 5", "--lr-decay-iters"},
      {"--lr-decay-style WSD", "--lr-wsd-decay-iters"},
      {"--rampup-batch-size 2 2", "three numbers"},
      {"--position-embedding-type rope --no-rope-freq [1]*99999*99999", "--no-rope-freq"},
      {"--padded-vocab-size 256", "--padded-vocab-size"},
      {"--tokenizer-type Llama2Tokenizer --tokenizer-model /no/t.model", "--tokenizer-model"},
      {"--bf16 --fp16", "--fp16"},
      {"--set optimiser.lr=1", "optimizer.lr"}};
  for (const auto& [line, word] : cases) EXPECT_TRUE(is_refused(least + line, {word})) << line;
}

TEST(Translate, FlagsWithoutEffectAreListedOnce) {
  const Flags flags = flags_of(least +
                               "--use-flash-attn --use-flash-attn --moe-router-topk 1 --fp8-margin 0 "
                               "--rotary-base 5 --wandb-project x --bf16");
  translate(flags, 1);
  EXPECT_TRUE(mentions(notice_of_idle_flags(flags),
                       {"run: --use-flash-attn --moe-router-topk --fp8-margin --rotary-base\n",
                        "them: --wandb-project. ", "Weights & Biases"}));
  const Flags plain = flags_of(least);
  translate(plain, 1);
  EXPECT_EQ(notice_of_idle_flags(plain), "");
}

TEST(Translate, TensorBoardProfilesAndSignalsAreHonoured) {
  expect_values(least, {{"log.tensorboard", "auto"}, {"profile", "off"}});
  EXPECT_EQ(settings_for(least + "--tensorboard-dir tb").log.tensorboard, fs::current_path() / "tb");
  const std::string profiled = least + "--save /d/run --profile ";
  expect_values(profiled, {{"profile", "11-12"}});
  expect_values(profiled + "--profile-step-start 0 --profile-step-end 1", {{"profile", "1"}});
  expect_values(least + "--profile", {{"profile", "off"}});
  EXPECT_TRUE(is_refused(profiled + "--profile-step-start 12", {"--profile-step-end is 12"}));
  EXPECT_TRUE(is_refused(least + "--exit-signal-handler --exit-signal SIGUSR2", {"SIGUSR2", "SIGUSR1"}));

  const Flags flags = flags_of(profiled + "--tensorboard-dir tb --exit-signal-handler --exit-signal SIGUSR1");
  translate(flags, 1);
  EXPECT_EQ(notice_of_idle_flags(flags), "");
}

TEST(Translate, GptTwosFilesGiveThePaddedVocabularyAndTheEndToken) {
  SKIP_WITHOUT_SHARED("tokenizers/gpt2-legacy");
  const std::string folder = shared_path("tokenizers/gpt2-legacy");
  const Json model = model_for(sizes + "--train-iters 1 --mock-data --vocab-file " + folder +
                               "/vocab.json --merge-file " + folder + "/merges.txt");
  EXPECT_EQ(model["vocab_size"], 50304);
  EXPECT_EQ(model["eos_token_id"], 50256);
}

TEST(FlagTable, NoFlagHasTwoFatesAndNoFamilyHidesAMisspelling) {
  std::set<std::string> names;
  for (const FlagRule& rule : flag_rules()) {
    EXPECT_TRUE(names.insert(rule.name).second) << rule.name;
    if (rule.group->fate == Fate::translated) {
      EXPECT_EQ(find_flag(rule.name + "x"), nullptr) << rule.name;
    }
  }
}

TEST(FlagTable, TheDocsShowIt) {
  const std::string reference = flags_reference();
  EXPECT_TRUE(read_file(source_path("docs/megatron.md")).ends_with(reference))
      << "docs/megatron.md must end with:\n"
      << reference;
}

}  // namespace
}  // namespace yoke::megatron
