#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "comm/nccl/communicators.h"
#include "kernels/gpu/side_work.h"
#include "tensor/view_bytes.h"

namespace yoke::nccl {
namespace {

ncclDataType_t summed_as(DType type) {
  if (type == DType::f32) return ncclFloat32;
  if (type == DType::bf16) return ncclBfloat16;
  if (type == DType::f64) return ncclFloat64;
  throw std::logic_error("Only fp32, bf16 and fp64 are summed over ranks.");
}

int64_t count_of(const View& view) { return contiguous_bytes(view) / size_of(view.dtype); }

// A communicator and a stream of its own, so that no group queues behind another. The stream's priority lets
// a collective start between the blocks of a long kernel, while the other ranks wait for it.
class NcclGroup final : public Group {
 public:
  NcclGroup(gpu::Runtime& runtime, Communicators& communicators, gpu::SideWork& work, const ncclUniqueId& id,
            int rank, int size)
      : communicators_(communicators),
        work_(work),
        communicator_(communicators.add(id, rank, size)),
        stream_(runtime.make_stream(gpu::Priority::high)),
        handle_(static_cast<StreamHandle>(runtime.native_handle(stream_))),
        rank_(rank),
        size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Ticket all_reduce(View values) override {
    const int64_t count = count_of(values);
    return start("an all-reduce", [&] {
      return ncclAllReduce(values.data, values.data, count, summed_as(values.dtype), ncclSum, communicator_,
                           handle_);
    });
  }

  // The library's rule for these two in place is Group's: `part` is the whole's part at this rank.
  Ticket reduce_scatter(View part, View whole) override {
    require_parts(whole, part);
    return start("a reduce-scatter", [&] {
      return ncclReduceScatter(whole.data, part.data, part.size(), summed_as(part.dtype), ncclSum,
                               communicator_, handle_);
    });
  }

  Ticket all_gather(View whole, View part) override {
    require_parts(whole, part);
    return start("an all-gather", [&] {
      return ncclAllGather(part.data, whole.data, contiguous_bytes(part), ncclUint8, communicator_, handle_);
    });
  }

  // Calls in one of the library's groups progress together, and reach the stream only at its end.
  Ticket exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    // A view with gaps must throw before the library's group is open.
    for (const auto& messages : {sends, receives}) {
      for (const Message& message : messages) contiguous_bytes(message.data);
    }
    return start("a send or receive", [&] {
      if (const ncclResult_t started = ncclGroupStart(); started != ncclSuccess) return started;
      ncclResult_t result = ncclSuccess;
      const auto post = [&](auto transfer, std::span<const Message> messages) {
        for (const auto& [peer, view] : messages) {
          if (result == ncclSuccess && view.size() > 0)
            result = transfer(view.data, contiguous_bytes(view), ncclUint8, peer, communicator_, handle_);
        }
      };
      post(ncclSend, sends);
      post(ncclRecv, receives);
      const ncclResult_t ended = ncclGroupEnd();
      return result != ncclSuccess ? result : ended;
    });
  }

  void wait(Ticket ticket) override { work_.join(ticket); }

 private:
  void require_parts(const View& whole, const View& part) const {
    if (whole.dtype != part.dtype || count_of(whole) != count_of(part) * size_)
      throw std::logic_error("A collective's whole is not one part for each rank.");
  }

  Ticket start(const char* what, const std::function<ncclResult_t()>& calls) {
    return work_.branch(stream_, [&] { communicators_.call(what, calls); });
  }

  Communicators& communicators_;
  gpu::SideWork& work_;
  ncclComm_t communicator_;
  gpu::Stream stream_;
  StreamHandle handle_;
  int rank_;
  int size_;
};

// The library reads these at its first use.
void configure(bool deterministic) {
  // Otherwise each algorithm connects when a size first calls for it, which stops the host in mid-step and
  // takes memory that the step's plan did not count.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  if (!deterministic) return;
  // A ring adds in a fixed order. Sums inside a switch need not, and MSCCL brings algorithms of its own.
  setenv("NCCL_ALGO", "Ring", /*replace=*/1);
  for (const char* name :
       {"NCCL_NVLS_ENABLE", "NCCL_COLLNET_ENABLE", "RCCL_MSCCL_ENABLE", "RCCL_MSCCLPP_ENABLE"})
    setenv(name, "0", /*replace=*/1);
}

class NcclFabric final : public Fabric {
 public:
  explicit NcclFabric(Host host)
      : host_(std::move(host)),
        runtime_(*host_.runtime),
        work_(runtime_),
        communicators_(host_),
        warmed_(runtime_.make_untimed_event()) {
    const int64_t bytes = host_.ranks * size_of(DType::f32);
    scratch_ = runtime_.allocate(bytes);
    if (scratch_ == nullptr)
      throw std::runtime_error(std::string(library) +
                               ": the card is full. Check what else is running on it.");
    runtime_.note_tensor(scratch_, bytes);
  }

  ~NcclFabric() override {
    communicators_.close(work_.all_joined());
    runtime_.free(scratch_);
  }

  std::string description() const override {
    int code = 0;
    ncclGetVersion(&code);
    return std::string(library) + " " + std::to_string(code / 10000) + "." +
           std::to_string(code / 100 % 100) + "." + std::to_string(code % 100);
  }

  bool can_be_captured() const override { return true; }

  std::shared_ptr<Group> make_group(std::span<const int> members, Peers peers) override {
    const auto rank = static_cast<int>(std::ranges::find(members, host_.rank) - members.begin());
    auto group = std::make_shared<NcclGroup>(runtime_, communicators_, work_, agree_on_id(members), rank,
                                             static_cast<int>(members.size()));
    warm_up(*group, peers);
    return group;
  }

 private:
  ncclUniqueId agree_on_id(std::span<const int> members) {
    ncclUniqueId id{};
    if (members.front() == host_.rank)
      communicators_.call("listening for the other ranks", [&] { return ncclGetUniqueId(&id); });
    host_.broadcast(members, std::string(id.internal, sizeof id.internal))
        .copy(id.internal, sizeof id.internal);
    return id;
  }

  // The first message between two ranks connects them, and blocks the host of each until the other has come.
  // In a pipeline that could be never. So the peers meet here.
  void warm_up(Group& group, Peers peers) {
    const int size = group.size();
    const View all{scratch_, DType::f32, 1, size, size};
    const View mine = all.slice_cols(group.rank(), 1);
    group.wait(group.all_reduce(all));
    group.wait(group.reduce_scatter(mine, all));
    group.wait(group.all_gather(all, mine));
    for (int step = 1; step < size; ++step) {
      if (peers == Peers::neighbours && step != 1 && step != size - 1) continue;
      const Group::Message send{(group.rank() + step) % size, all.slice_cols(0, 1)};
      const Group::Message receive{(group.rank() + size - step) % size, all.slice_cols(1, 1)};
      group.wait(group.exchange({&send, 1}, {&receive, 1}));
    }
    runtime_.record(warmed_, gpu::Stream::compute);
    runtime_.synchronize(warmed_);
    communicators_.throw_if_failed();
  }

  const Host host_;
  gpu::Runtime& runtime_;
  gpu::SideWork work_;
  Communicators communicators_;
  gpu::Event warmed_;
  std::byte* scratch_;  // A float for each rank of the job. Its values mean nothing.
};

class NcclModule final : public Module {
 public:
  std::shared_ptr<Fabric> open(Host host) const override {
    configure(host.deterministic);
    return std::make_shared<NcclFabric>(std::move(host));
  }
};

}  // namespace
}  // namespace yoke::nccl

const yoke::nccl::Module* yoke_nccl_module(int interface) {
  static const yoke::nccl::NcclModule module;
  return interface == yoke::nccl::module_interface ? &module : nullptr;
}
