#include "engine/checkpoint_writer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/hash.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "comm/pulse.h"
#include "engine/checkpoint.h"
#include "engine/checkpoint_format.h"
#include "formats/safetensors.h"
#include "kernels/moments.h"
#include "optim/packed_moments.h"

namespace yoke {
namespace {

constexpr std::string_view share_out = "Set `out` to a folder that all the hosts share.";

// One sync of a large file could take so long that the rank would seem to have stalled.
constexpr int64_t bytes_between_syncs = int64_t{1} << 30;

// Leaves a write from however deep inside it.
class Abandoned : public std::exception {};

}  // namespace

CheckpointWriter::CheckpointWriter(const Path& folder, const ParamStore& params, CheckpointContents contents,
                                   int rank)
    : params_(params), contents_(std::move(contents)), rank_(rank), staging_(partial_path(folder)) {
  if (rank == 0) staged_.emplace(folder);
  for (const ParamStore::Slice& slice : params.slices()) {
    if (slice.is_first_copy) slices_.push_back(&slice);
  }
  std::ranges::sort(slices_, {},
                    [](auto* slice) { return std::tie(slice->spec->name, slice->box.row, slice->box.col); });
  for (const std::string& state : params.state_names()) {
    for (const ParamStore::Slice* slice : slices_) {
      Piece& piece =
          pieces_.emplace_back(Piece{&state, slice->spec, slice->box, params.stored(state, *slice)});
      YOKE_CHECK(piece.values.dtype() == (state == moments_state ? DType::i32 : DType::f32));
      if (state == moments_state) piece.lead = slice->offset % moments::block;
      if (piece.values.device().info().on_host)
        piece.on_host = reinterpret_cast<const float*>(piece.values.view().data);
    }
  }
}

int64_t CheckpointWriter::bytes_of(const ParamStore& params) {
  int64_t elements = 0;
  for (const ParamStore::Slice& slice : params.slices())
    elements += slice.is_first_copy ? slice.box.size() : 0;
  return elements * std::ssize(params.state_names()) * size_of(DType::f32);
}

bool CheckpointWriter::start_snapshot() {
  std::vector<View> on_device;
  for (const Piece& piece : pieces_) {
    if (piece.on_host == nullptr) on_device.push_back(piece.values.view());
  }
  if (on_device.empty()) return true;
  snapshot_ = params_.device().snapshot(on_device);
  return snapshot_ != nullptr;
}

bool CheckpointWriter::copy_the_rest(CopyRoom& room, int threads) {
  const std::lock_guard lock(mutex_);
  const auto left_of = [](const Piece& piece) {
    return piece.on_host != nullptr ? piece.values.size() - piece.unread : 0;
  };
  int64_t bytes = 0;
  for (const Piece& piece : pieces_) bytes += left_of(piece) * size_of(DType::f32);
  if (bytes == 0) return true;
  float* next = room.take(bytes);
  if (next == nullptr) return false;

  std::vector<std::pair<std::span<const float>, float*>> copies;
  for (Piece& piece : pieces_) {
    const int64_t left = left_of(piece);
    if (left == 0) continue;
    for (int64_t at = 0; at < left; at += transfer_elements)
      copies.emplace_back(std::span(piece.on_host + at, std::min(transfer_elements, left - at)), next + at);
    piece.on_host = std::exchange(next, next + left);
  }
  ThreadPool(threads).run(std::ssize(copies), [&](int64_t task, int /*thread*/) {
    std::ranges::copy(copies[task].first, copies[task].second);
    note_progress();
  });
  return true;
}

void CheckpointWriter::await_copies() {
  if (!snapshot_) return;
  auto copy = snapshot_->wait().begin();
  const std::lock_guard lock(mutex_);
  for (Piece& piece : pieces_) {
    if (piece.on_host == nullptr) piece.in_snapshot = reinterpret_cast<const float*>(*copy++);
  }
}

// The host's values go through the buffer, so that the lock is never held while the disk is waited for.
const float* CheckpointWriter::read_words(Piece& piece, float* buffer, int64_t first, int64_t size,
                                          int64_t again) {
  if (piece.in_snapshot != nullptr) return piece.in_snapshot + first;
  const std::lock_guard lock(mutex_);
  if (piece.on_host != nullptr) {
    std::memcpy(buffer, piece.on_host + (first - piece.unread), size * sizeof(float));
    const int64_t unread = first + size - again;
    piece.on_host += unread - std::exchange(piece.unread, unread);
  } else {
    const Tensor part = piece.values.part(first, 1, size);
    part.device().download(buffer, part.view().data, part.bytes());
  }
  return buffer;
}

// Moments are widened a run at a time: all at once, they would take twice their own memory again.
const float* CheckpointWriter::read(Piece& piece, float* buffer, int64_t first, int64_t size) {
  if (*piece.state != moments_state) return read_words(piece, buffer, first, size, 0);
  const int64_t lead = (piece.lead + first) % moments::block;
  const int64_t words = state_words(moments_state, round_up(lead + size, moments::block));
  std::vector<int32_t> records(words);
  const float* found =
      read_words(piece, reinterpret_cast<float*>(records.data()),
                 state_words(moments_state, piece.lead + first - lead), words, moments::record_words);
  std::memmove(records.data(), found, words * sizeof(float));
  std::memcpy(buffer, widen_moments(records).data() + lead, size * sizeof(float));
  return buffer;
}

std::string CheckpointWriter::write_shard() {
  if (pieces_.empty()) return "";
  if (!fs::is_directory(staging_))
    fail("{}: the first rank made this folder, but it is not here. {}", staging_, share_out);
  await_copies();
  try {
    return write_pieces();
  } catch (const Abandoned&) {
    return "";
  }
}

std::string CheckpointWriter::write_pieces() {
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(pieces_.size());
  for (const Piece& piece : pieces_) {
    entries.push_back({tensor_name(*piece.state, piece.spec->name, piece.box),
                       DType::f32,
                       {piece.box.rows, piece.box.cols}});
  }
  const std::string file = shard_name(rank_);
  SafetensorsWriter writer(staging_ / file, std::move(entries));

  std::map<std::string, Hasher> hashers;
  int64_t unsynced = 0;
  for (Piece& piece : pieces_) {
    const auto write = [&](float* buffer, int64_t first, int64_t size) {
      if (abandoned_) throw Abandoned();
      const float* values = read(piece, buffer, first, size);
      writer.write_floats(values, size);
      if ((unsynced += size * size_of(DType::f32)) >= bytes_between_syncs) {
        File::append(staging_ / file).sync();
        unsynced = 0;
      }
      note_progress();
      return values;
    };
    hash_floats(hashers[*piece.state], piece.box.size(), write);
  }
  writer.finish();

  Json report = {{"bytes", fs::file_size(staging_ / file)}};
  for (const auto& [state, hasher] : hashers) report["states"][state] = to_hex(hasher.digest());
  // A parameter goes by its place in the model's table, because the first rank gathers all the reports.
  const auto& table = params_.model().params();
  for (const ParamStore::Slice* slice : slices_) {
    const auto place = std::ranges::find(table, slice->spec, [](const Parameter& p) { return &p.spec; });
    const Box& box = slice->box;
    report["slices"].push_back({place - table.begin(), box.row, box.col, box.rows, box.cols});
  }
  return to_text(report);
}

void CheckpointWriter::add_shards(Json& manifest, const std::vector<std::string>& reports) const {
  for (const std::string& state : params_.state_names())
    manifest["states"][state] = std::vector<std::string>(reports.size());
  int64_t stored = 0;
  for (int rank = 0; rank < std::ssize(reports); ++rank) {
    if (reports[rank].empty()) continue;
    const Json report = parse_json(reports[rank], shard_name(rank));
    check_arrived(rank, report["bytes"].get<int64_t>());
    for (const std::string& state : params_.state_names())
      manifest["states"][state][rank] = report["states"].at(state);
    for (const Json& slice : report["slices"]) {
      const auto [place, row, col, rows, cols] = slice.get<std::array<int64_t, numbers_per_slice>>();
      Json& numbers = manifest["parameters"][params_.model().params()[place].spec.name]["slices"];
      for (const int64_t number : {int64_t{rank}, row, col, rows, cols}) numbers.push_back(number);
      stored += rows * cols;
    }
  }
  for (const Parameter& parameter : params_.model().params())
    stored -= parameter.spec.is_frozen ? 0 : parameter.spec.size();
  YOKE_CHECK(stored == 0);
}

void CheckpointWriter::check_arrived(int rank, int64_t bytes) const {
  const Path path = staging_ / shard_name(rank);
  // Opening a file, unlike asking for its size, makes NFS look past its cache.
  if (!fs::exists(path) || File::open(path).size() != bytes)
    fail("{}: rank {} wrote this file, but the first rank does not find it whole. {}", path, rank, share_out);
}

void CheckpointWriter::write_small_file(const std::string& name, std::string_view content) const {
  fs::create_directories((staging_ / name).parent_path());
  File file = File::create(staging_ / name);
  file.write(content);
  file.sync();
}

void CheckpointWriter::commit(const std::vector<std::string>& reports) {
  Json manifest = {{"format_version", checkpoint_format},
                   {"step", contents_.step},
                   {"run", parse_json(contents_.run, "the run's record")}};
  for (const Parameter& parameter : params_.model().params()) {
    const ParamSpec& spec = parameter.spec;
    if (!spec.is_frozen) manifest["parameters"][spec.name] = {{"rows", spec.rows}, {"cols", spec.cols}};
  }
  for (const auto& [name, content] : contents_.files) {
    write_small_file(name, content);
    manifest["files"][name] = to_hex(hash_of(content));
  }
  // Text that is not UTF-8 changes when it is written, so the checksum is of what a reader will parse.
  manifest = parse_json(to_text(manifest), manifest_name);
  add_shards(manifest, reports);
  manifest["checksum"] = manifest_checksum(manifest);
  write_small_file(manifest_name, manifest_text(manifest) + "\n");
  staged_.value().commit();
}

}  // namespace yoke
