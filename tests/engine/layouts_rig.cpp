#include "engine/layouts_rig.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "base/numbers.h"
#include "comm/thread_ranks.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/gpus.h"
#include "models/division.h"

namespace yoke {
namespace {

StepInput input_for(const Trial& trial, int data_rank) {
  const int64_t rows = std::ssize(trial.rows);
  const int64_t share = ceil_div(rows, trial.layout.data);
  StepInput input = input_of(trial.rows, trial.micro);
  input.microbatches = ceil_div(share, trial.micro);
  input.microbatch = [&trial, first = data_rank * share,
                      end = std::min(rows, (data_rank + 1) * share)](int64_t index) {
    Microbatch batch;
    for (int64_t r = first + index * trial.micro; r < std::min(end, first + (index + 1) * trial.micro); ++r) {
      std::vector<uint8_t> opens;
      for (const int32_t id : trial.rows[r]) opens.push_back(trial.isolate_documents && id % 5 == 0 ? 1 : 0);
      batch.add_row(r, trial.rows[r], opens);
    }
    return batch;
  };
  return input;
}

class Assembly {
 public:
  void add(ParamStore& params) {
    for (const std::string& state : params.state_names()) {
      for (const ParamStore::Slice& slice : params.slices()) {
        add(parameters_[{state, slice.spec->name}], slice, stored_values(params, state, slice));
      }
    }
  }

  std::map<std::string, Values> finish() const {
    std::map<std::string, Values> states;
    for (const auto& [name, elements] : parameters_) {
      EXPECT_EQ(std::ranges::count(elements, 1, &Element::first_copies), std::ssize(elements)) << name.second;
      EXPECT_EQ(std::ranges::count(elements, true, &Element::copies_differ), 0) << name.second;
      for (const Element& element : elements)
        states[name.first][name.second].push_back(element.value.value_or(0));
    }
    return states;
  }

 private:
  struct Element {
    std::optional<float> value;
    int first_copies = 0;
    bool copies_differ = false;
  };

  static void add(std::vector<Element>& elements, const ParamStore::Slice& slice,
                  const std::vector<float>& values) {
    const Box& box = slice.box;
    elements.resize(slice.spec->size());
    for (int64_t i = 0; i < box.size(); ++i) {
      Element& element = elements.at((box.row + i / box.cols) * slice.spec->cols + box.col + i % box.cols);
      element.copies_differ |= element.value.value_or(values[i]) != values[i];
      element.value = values[i];
      element.first_copies += slice.is_first_copy ? 1 : 0;
    }
  }

  std::map<std::pair<std::string, std::string>, std::vector<Element>> parameters_;
};

std::vector<uint64_t> bits_of(const Outcome& outcome) {
  std::vector<uint64_t> bits = {std::bit_cast<uint64_t>(outcome.final_loss)};
  for (const StepResult& step : outcome.steps) {
    bits.insert(bits.end(), {std::bit_cast<uint64_t>(step.loss), std::bit_cast<uint64_t>(step.grad_norm)});
  }
  return bits;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << fmt::format(
             "data {}, tensor {}, context {}, pipeline {} x {} by schedule {}, shard {} over {}, expert {}",
             layout.data, layout.tensor, layout.context, layout.pipeline, layout.chunks,
             static_cast<int>(layout.schedule), static_cast<int>(layout.shard), layout.shards(),
             layout.expert);
}

Outcome run(const Trial& trial) {
  Layout layout = trial.layout;
  const ModelSource source(trial.model);
  layout.key_value_copies = key_value_copies(source.model(), layout.tensor);
  layout.expert_tensor = tensor_ranks_dividing_experts(source.model(), layout.tensor, layout.expert);
  std::mutex mutex;
  std::vector<Outcome> outcomes;
  Assembly assembly;
  run_ranks(layout.ranks(), [&](const Job& job) {
    std::unique_ptr<Device> device = make_cpu_device(1);
    if (trial.emulated_warp > 0)
      device = TestGpu{"emulated", trial.emulated_warp}.open({.deterministic = true});
    Mesh mesh = connect(job, *device, layout);
    StepInput input = input_for(trial, mesh.place().data);
    ExecutorOptions options = trial.options;
    if (trial.vary) trial.vary(options, mesh.position());
    Rig rig(trial.model, options, std::move(device), std::move(mesh));

    if (trial.before) trial.before(rig);
    Outcome own;
    for (; input.update_number <= trial.steps; ++input.update_number)
      own.steps.push_back(rig.executor.train(input));
    own.peak_bytes = rig.device->pool().peak_bytes();
    if (trial.after) trial.after(rig);
    input.dropout_key.reset();
    own.final_loss = rig.executor.evaluate(input);

    const std::lock_guard lock(mutex);
    outcomes.push_back(own);
    assembly.add(rig.executor.params());
  });

  Outcome outcome = std::ranges::max(outcomes, {}, &Outcome::peak_bytes);
  for (const Outcome& other : outcomes) EXPECT_EQ(bits_of(other), bits_of(outcome));
  outcome.states = assembly.finish();
  return outcome;
}

void expect_the_one_process_result(Trial trial) {
  SCOPED_TRACE(testing::Message() << trial.model << ": " << trial.layout);
  trial.options.optimizer = raw_sgd;
  const Outcome outcome = run(trial);
  const Outcome expected = run({.model = trial.model,
                                .options = {.optimizer = raw_sgd, .balancing = trial.options.balancing},
                                .rows = trial.rows,
                                .micro = std::ssize(trial.rows),
                                .steps = trial.steps,
                                .isolate_documents = trial.isolate_documents,
                                .before = trial.before});
  for (int step = 0; step < trial.steps; ++step) {
    EXPECT_NEAR(outcome.steps[step].loss, expected.steps[step].loss, 1e-5);
    EXPECT_NEAR(outcome.steps[step].grad_norm, expected.steps[step].grad_norm, 1e-4);
    const ExpertFigures got = outcome.steps[step].experts.value_or(ExpertFigures{});
    const ExpertFigures wanted = expected.steps[step].experts.value_or(ExpertFigures{});
    EXPECT_NEAR(got.aux_loss, wanted.aux_loss, 1e-5);
    EXPECT_NEAR(got.z_loss, wanted.z_loss, 1e-4);
    EXPECT_EQ(got.max_load, wanted.max_load);
  }
  EXPECT_NEAR(outcome.final_loss, expected.final_loss, 1e-5);
  EXPECT_TRUE(all_close(outcome.states.at("velocity"), expected.states.at("velocity"), 1e-4));
  EXPECT_TRUE(all_close(outcome.states.at(weights_state), expected.states.at(weights_state), 1e-4));
}

}  // namespace yoke
