#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "tensor/view.h"

namespace yoke {

// Ranks that take part in the same collectives, on contiguous views of one device's memory.
//
// A call only starts the work, after the device's work so far. Until `wait` has been given its ticket, its
// inputs may only be read, its outputs may not be touched, and neither may be freed. All members make the
// same calls in the same order, and a call may be held up until those before it on this group have ended.
// Tickets may be waited for in any order, each once. Sums are of f32, bf16 or f64; they give every member
// the same bits, and the same ones from run to run.
class Group {
 public:
  using Ticket = int64_t;
  static constexpr Ticket nothing_pending = 0;

  struct Message {
    int peer = 0;  // Another member's rank in this group.
    View data;
  };

  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  virtual Ticket all_reduce(View values) = 0;
  // In these two, `whole` is size() equal parts end to end. `part` is apart from it, or else is its part at
  // rank(), which all_gather then leaves alone.
  virtual Ticket reduce_scatter(View part, View whole) = 0;
  virtual Ticket all_gather(View whole, View part) = 0;
  // All at once, so that a ring cannot deadlock. Between two members, messages match in order and in size.
  virtual Ticket exchange(std::span<const Message> sends, std::span<const Message> receives) = 0;
  // Orders the device's later work after the call. Waiting for nothing_pending does nothing.
  virtual void wait(Ticket ticket) = 0;
};

// Whom a group's members will exchange messages with.
enum class Peers : uint8_t { neighbours, all };

// What carries tensors between the devices of a job. It and the device outlive its groups.
class Fabric {
 public:
  virtual ~Fabric() = default;
  // For the log: "NCCL 2.27.3", "Open MPI 4.1.4, staged through the host".
  virtual std::string description() const = 0;
  // Whether its calls only queue work on a GPU, so that a graph can hold them.
  virtual bool can_be_captured() const { return false; }
  // `members` are two or more ranks of the job, in the new group's order. Only they call this, and any two
  // ranks make the groups that they share in the same order. It may block until all have called.
  virtual std::shared_ptr<Group> make_group(std::span<const int> members, Peers peers) = 0;
};

// A group that moves nothing. That is right for one member whose `part` is its `whole`, and for a rehearsal.
std::shared_ptr<Group> make_idle_group(int rank = 0, int size = 1);

}  // namespace yoke
