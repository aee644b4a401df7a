#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "engine/copy_room.h"
#include "engine/param_store.h"

namespace yoke {

// Only the first rank's is written.
struct CheckpointContents {
  int64_t step = 0;
  std::string run;                           // A JSON object for the caller, kept in the manifest.
  std::map<std::string, std::string> files;  // Small files by name; config.json must be among them.
};

// One rank's part in writing one checkpoint. It never talks to other ranks: a Saver puts their calls in
// order. The folder appears whole and durable, or not at all.
class CheckpointWriter {
 public:
  // The first rank's makes the staging folder, and removes it again unless it commits.
  CheckpointWriter(const Path& folder, const ParamStore& params, CheckpointContents contents, int rank = 0);

  // Of the tensors that this rank writes.
  static int64_t bytes_of(const ParamStore& params);
  // Each says whether it found the memory. After both, the state may change. The first starts to copy out the
  // tensors that the host cannot read, and `write_shard` may then run on another thread. The second copies
  // those of the others that the write has not yet reached.
  bool start_snapshot();
  bool copy_the_rest(CopyRoom& room, int threads);

  // Makes this rank's file durable, once the first rank has its writer. Returns a report for `commit`.
  std::string write_shard();
  // Makes `write_shard` return soon, with no report. Any thread may call it.
  void abandon() { abandoned_ = true; }
  // On the first rank, with every rank's report.
  void commit(const std::vector<std::string>& reports);

 private:
  // One tensor of this rank's file.
  struct Piece {
    const std::string* state;
    const ParamSpec* spec;
    Box box;
    Tensor values;     // Words of four bytes: floats, or the records of 8-bit moments.
    int64_t lead = 0;  // Moments in the first record that come before the box.
    const float* in_snapshot = nullptr;
    // Where the host can read the values: they or their copy, from number `unread` on.
    const float* on_host = nullptr;
    int64_t unread = 0;
  };

  void await_copies();
  // Later calls begin no earlier than the last `again` words of this one.
  const float* read_words(Piece& piece, float* buffer, int64_t first, int64_t size, int64_t again);
  const float* read(Piece& piece, float* buffer, int64_t first, int64_t size);
  std::string write_pieces();
  void add_shards(Json& manifest, const std::vector<std::string>& reports) const;
  void check_arrived(int rank, int64_t bytes) const;
  void write_small_file(const std::string& name, std::string_view content) const;

  const ParamStore& params_;
  CheckpointContents contents_;
  int rank_;
  Path staging_;
  std::optional<StagedFolder> staged_;
  std::vector<const ParamStore::Slice*> slices_;  // Those to write, in the order of the checksums.
  std::vector<Piece> pieces_;                     // All the slices of one state, then of the next.
  std::unique_ptr<Snapshot> snapshot_;            // Of the pieces that the host cannot read.
  std::mutex mutex_;                              // For the others.
  std::atomic<bool> abandoned_ = false;
};

}  // namespace yoke
