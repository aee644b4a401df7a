#include "train/writer.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "tokenizer/chat_format.h"
#include "tokenizer/segment.h"
#include "tokenizer/text_stream.h"
#include "train/setup.h"

namespace yoke {
namespace {

constexpr int64_t most_tokens = 1 << 20;

// The flags that are settings elsewhere are read and checked as those.
Settings settings_of(const Writing& a) {
  if (a.max_tokens < 1 || a.max_tokens > most_tokens)
    refuse("--max-tokens must be from 1 to {}, but is {}.", most_tokens, a.max_tokens);
  if (!std::isfinite(a.temperature) || a.temperature < 0)
    refuse("--temperature must be 0 or more, but is {}.", a.temperature);
  if (a.shortlist.top_k < 0) refuse("--top-k must be 0 or more, but is {}.", a.shortlist.top_k);
  if (std::isnan(a.shortlist.top_p) || a.shortlist.top_p < 0 || a.shortlist.top_p > 1)
    refuse("--top-p must be from 0 to 1, but is {}.", a.shortlist.top_p);
  if (!a.chat && (a.has_system || !a.chat_template.empty()))
    refuse("{} has no effect on a plain text. Add --chat.", a.has_system ? "--system" : "--chat-template");
  Settings settings = load_settings({"seed=" + a.seed, "device=" + a.device, "precision=" + a.precision,
                                     "threads=" + a.threads, "batch.global=1", "data.seq_len=1"});
  settings.model = a.model;
  return settings;
}

Setup setup_of(const Writing& a) {
  Settings settings = settings_of(a);
  require_model(settings);
  return {std::move(settings), ModelSource::with_base(a.model, a.base), Job::alone()};
}

class ModelWriter final : public Writer {
 public:
  ModelWriter(const Writing& a, Show show) : a_(a), show_(std::move(show)), setup_(setup_of(a)) {
    setup_.fit_to_devices(false);
    tokenizer_ = setup_.source.tokenizer(a.tokenizer);
    if (!tokenizer_) refuse("{}: the model has no tokenizer. Name one with --tokenizer.", a.model);
    end_tokens_ = setup_.source.end_tokens(tokenizer_.get());
    if (!a.chat) return;
    format_ = open_chat_format(*tokenizer_, a.chat_template);
    if (!format_) {
      refuse(
          "{}: the tokenizer has no chat template. Name a file or chatml with --chat-template, or drop "
          "--chat.",
          a.model);
    }
    for (const TokenId id : format_->end_tokens()) end_tokens_.push_back(id);
    if (a.has_system) add_message(messages_, "system", a.system, "--system");
  }

  Written answer(const std::string& text, const std::string& place) override {
    return a_.chat ? reply_to(text, place) : continue_text(text, place);
  }

  void make_room(int64_t prompt_length) override {
    if (!executor_) executor_ = setup_.make_executor();
    const int64_t length = prompt_length + a_.max_tokens - 1;
    check_room_for_cache(length);
    if (generator_) return generator_->reserve(length);
    executor_->params().load(weights_state, *setup_.source.weights(setup_.settings.seed), setup_.threads());
    generator_.emplace(executor_->model(), length);
  }

 private:
  const ModelShape& shape() const { return setup_.source.model().shape(); }

  Written continue_text(const std::string& text, const std::string& place) {
    std::vector<TokenId> ids = tokenizer_->encode(text);
    // In training, a new text is what follows an end token.
    if (ids.empty() && !end_tokens_.empty()) ids.push_back(end_tokens_.front());
    if (ids.empty())
      refuse("{} is empty, and this model has no token to begin a text with. Give some text.", place);
    prepare_for(ids, place);
    if (show_) show_(text);
    return write(ids, TextStream(*tokenizer_, ids));
  }

  Written reply_to(const std::string& message, const std::string& place) {
    Json messages = messages_;  // A message that is refused must not stay in the conversation.
    add_message(messages, "user", message, place);
    const std::vector<TokenId> ids = format_->prompt({.messages = to_text(messages)});
    if (ids.empty())
      refuse("{}: the chat template makes no text of it. Name another with --chat-template.", place);
    prepare_for(ids, place);
    Written reply = write(ids, TextStream(*tokenizer_));
    add_message(messages, "assistant", reply.text, place);
    messages_ = std::move(messages);
    return reply;
  }

  static void add_message(Json& messages, std::string_view role, const std::string& content,
                          const std::string& place) {
    try {
      require_utf8(content);
    } catch (const InputError& error) {
      refuse("{}: {}", place, error.what());
    }
    messages.push_back({{"role", role}, {"content", content}});
  }

  void prepare_for(const std::vector<TokenId>& ids, const std::string& place) {
    if (const TokenId largest = std::ranges::max(ids); largest >= shape().vocab) {
      refuse("{} holds the token id {}, beyond the vocabulary of {} in {}. Use the model's own tokenizer.",
             place, largest, shape().vocab, a_.model);
    }
    if (shape().learned_positions && std::ssize(ids) > shape().max_positions) {
      refuse("{} brings the text to {} tokens, and the model has {} positions. Shorten it.", place,
             ids.size(), shape().max_positions);
    }
    make_room(std::ssize(ids));
  }

  void check_room_for_cache(int64_t length) const {
    if (shape().recurrent) return;  // Its state does not grow.
    const int64_t each = shape().layers * (shape().heads.kv_cols() + shape().heads.v_cols()) *
                         size_of(activation_type(setup_.settings.precision.value()));
    const int64_t bytes =
        each * (shape().learned_positions ? std::min(length, shape().max_positions) : length);
    const int64_t room = setup_.device->info().total_memory - setup_.device->pool().live_bytes() +
                         (generator_ ? each * generator_->capacity() : 0);
    if (bytes > room) {
      refuse("--max-tokens: the keys and values of {} tokens need {}, and the weights leave {}. Lower it.",
             length, format_bytes(bytes), format_bytes(room));
    }
  }

  Written write(std::span<const TokenId> prompt, TextStream stream) {
    const uint64_t key = named_key(setup_.settings.seed, "sampling");
    const int64_t cached = generator_->rewind_for(prompt);
    std::vector<TokenId> ids;
    std::string text;
    const auto show = [&](const std::string& piece) {
      text += piece;
      if (show_) show_(piece);
    };
    bool ended = false;
    while (!ended && std::ssize(ids) < a_.max_tokens) {
      if (!show_) set_status_line(fmt::format("token {} of at most {}", ids.size() + 1, a_.max_tokens));
      const std::vector<float> logits = generator_->next_logits(
          ids.empty() ? prompt.subspan(cached) : std::span<const TokenId>(ids).last(1));
      ids.push_back(sample_token(logits, a_.temperature, random_uniform(key, draws_++), a_.shortlist));
      ended = std::ranges::count(end_tokens_, ids.back()) > 0;
      if (!ended) show(stream.add(ids.back()));
    }
    set_status_line("");
    show(stream.finish());
    return {text, {ids.begin(), ids.end()}, ended, std::ssize(prompt), cached};
  }

  Writing a_;
  Show show_;
  Setup setup_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<ChatFormat> format_;
  std::vector<TokenId> end_tokens_;
  std::unique_ptr<Executor> executor_;
  std::optional<Generator> generator_;
  Json messages_ = Json::array();
  uint64_t draws_ = 0;
};

}  // namespace

std::unique_ptr<Writer> Writer::open(const Writing& writing, Show show) {
  return std::make_unique<ModelWriter>(writing, std::move(show));
}

}  // namespace yoke
