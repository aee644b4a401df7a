// Looking rows up, and adding gradients back to them without atomics.
#include "kernels/gpu/each_element.h"
#include "kernels/gpu/own_backend.h"

namespace yoke::gpu {
namespace {

// The tokens' ids, as rows of a table that may hold only a part of the vocabulary.
struct Ids {
  const int32_t* data;
  uint32_t first;
  uint32_t rows;

  Ids(const View& ids, const View& table, int64_t first_id)
      : data(ids.row<int32_t>(0)),
        first(static_cast<uint32_t>(first_id)),
        rows(static_cast<uint32_t>(table.rows)) {}

  // An id before the first wraps around, so whatever is outside the table is at least `rows`.
  YOKE_DEVICE uint32_t row_of(int64_t token) const {
    return static_cast<uint32_t>(load(data + token)) - first;
  }

  YOKE_DEVICE Ids from(int64_t token) const {
    Ids rest = *this;
    rest.data += token;
    return rest;
  }
};

template <class T>
struct LookUp {
  Rows<T> out;
  Rows<T> table;
  Ids ids;
  Rows<T> addend;
  float scale;

  template <int n>
  YOKE_DEVICE void run(int64_t row, int64_t col) const {
    Floats<n> found{};
    if (const uint32_t id = ids.row_of(row); id < ids.rows) found = load_floats<n>(table.at(id, col)) * scale;
    if (addend) found = found + load_floats<n>(addend.at(row, col));
    store_floats(out.at(row, col), found);
  }
};

constexpr int max_threads = 128;
constexpr int max_owners = 1024;
constexpr int scanned = 32;  // Ids that a thread looks at in one round: a bit of a word for each.
constexpr int batch = 8;     // Loads that a thread has in flight.

struct Span {
  int start;
  int total;
};

// Lays the threads' counts end to end. Its barrier also keeps a thread from running ahead into the next list.
YOKE_DEVICE Span place_in_block(int count, int threads) {
  const int through = sum_through_lane(count);
  int* of_warps = reinterpret_cast<int*>(shared_memory());
  if (lane_index() == warp_size - 1) of_warps[warp_index()] = through;
  barrier();
  Span span{through - count, 0};
  for (int warp = 0; warp < threads / warp_size; ++warp) {
    if (warp < warp_index()) span.start += of_warps[warp];
    span.total += of_warps[warp];
  }
  return span;
}

// Lists those of the next threads * scanned tokens whose ids are this block's, and returns how many they are.
YOKE_DEVICE int list_own_tokens(uint16_t* list, const Ids& ids, int64_t tokens, int threads) {
  const auto owner = static_cast<uint32_t>(block_x());
  const auto mask = static_cast<uint32_t>(grid_x() - 1);
  const int first = warp_index() * warp_size * scanned + lane_index();
  uint32_t own = 0;
  int count = 0;
  const int end = tokens < threads * scanned ? static_cast<int>(tokens) : threads * scanned;
  for (int done = 0; done < scanned && first + done * warp_size < end; done += batch) {
    YOKE_UNROLL
    for (int i = 0; i < batch; ++i) {
      const int token = first + (done + i) * warp_size;
      // A clamp and not a branch, so that the loads go out together.
      const uint32_t id = ids.row_of(token < end ? token : 0);
      const uint32_t hit = static_cast<uint32_t>(token < end) & static_cast<uint32_t>(id < ids.rows) &
                           static_cast<uint32_t>((id & mask) == owner);
      own |= hit << (done + i);
      count += static_cast<int>(hit);
    }
  }
  Span span = place_in_block(count, threads);
  for (int token = first; own != 0; own >>= 1, token += warp_size) {
    if (own % 2 == 1) list[span.start++] = static_cast<uint16_t>(token);
  }
  barrier();
  return span.total;
}

// A sum for one row of the table. It stays in registers while the id repeats, so a frequent id is cheap.
template <int n>
struct Run {
  float scale = 1;
  int32_t id = -1;
  Floats<n> sum{};

  YOKE_DEVICE void finish(Rows<float> dtable, int64_t col) const {
    if (id >= 0) store_floats(dtable.at(id, col), load_floats<n>(dtable.at(id, col)) + sum * scale);
  }

  YOKE_DEVICE void add(Rows<float> dtable, int64_t col, int32_t next_id, const Floats<n>& values) {
    if (next_id != id) {
      finish(dtable, col);
      *this = {scale, next_id, {}};
    }
    sum = sum + values;
  }
};

// Block x owns the ids whose low bits are x, and each of its threads a vector of columns. So every element
// of the table has one writer, which meets its tokens in an order that the ids alone decide.
template <class T, int n>
YOKE_KERNEL_OF(max_threads, 4)
void add_to_table(Rows<float> dtable, Rows<T> dy, Ids ids, int64_t tokens, int64_t cols, int threads,
                  float scale) {
  auto* list = reinterpret_cast<uint16_t*>(shared_memory() + team_shared_bytes);
  const int64_t col = (block_y() * threads + thread_index()) * n;
  Run<n> run{scale};
  for (int64_t first = 0; first < tokens; first += threads * scanned) {
    const int count = list_own_tokens(list, ids.from(first), tokens - first, threads);
    for (int done = 0; done < count && col < cols; done += batch) {
      int32_t row_ids[batch] = {};
      Packed<T, n> rows[batch] = {};
      YOKE_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (done + i >= count) continue;
        const int64_t token = first + list[done + i];
        row_ids[i] = static_cast<int32_t>(ids.row_of(token));
        rows[i] = load_packed<n>(dy.at(token, col));
      }
      YOKE_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (done + i < count) run.add(dtable, col, row_ids[i], unpack(rows[i]));
      }
    }
  }
  run.finish(dtable, col);
}

template <class T, int n>
void launch_add_to_table(Queue queue, const View& dtable, const View& dy, const Ids& ids, float scale) {
  const int threads = whole_warps(dy.cols / n, max_threads);
  const int64_t owners = std::min({ceil_div(dy.rows, 16), dtable.rows, int64_t{max_owners}});
  const Launch shape{std::bit_ceil(static_cast<uint32_t>(owners)), ceil_div(dy.cols / n, threads), threads,
                     team_shared_bytes + threads * scanned * int{sizeof(uint16_t)}};
  launch<add_to_table<T, n>>(queue, shape, Rows<float>(dtable), Rows<T>(dy), ids, dy.rows, dy.cols, threads,
                             scale);
}

}  // namespace

void OwnBackend::embed(View out, View table, View ids, View addend, int64_t first_id, float scale) {
  with_type(out.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    for_each_element<n>(queue_, out.rows, out.cols, are_aligned(n, out, table, addend),
                        LookUp<T>{out, table, Ids(ids, table, first_id), addend, scale});
  });
}

int64_t OwnBackend::embed_backward_workspace(View /*dy*/) const { return 0; }

void OwnBackend::embed_backward(View dtable, View dy, View ids, int64_t first_id, void* /*workspace*/,
                                float scale) {
  if (dy.size() == 0 || dtable.rows == 0) return;
  const Ids rows(ids, dtable, first_id);
  with_type(dy.dtype, [&]<class T>(T) {
    constexpr int n = vector_size<T>;
    if (dy.cols % n == 0 && are_aligned(n, dtable, dy))
      return launch_add_to_table<T, n>(queue_, dtable, dy, rows, scale);
    launch_add_to_table<T, 1>(queue_, dtable, dy, rows, scale);
  });
}

}  // namespace yoke::gpu
