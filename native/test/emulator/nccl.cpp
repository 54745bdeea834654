// NCCL between the processes of one machine, through shared memory. It is as strict as NCCL's manual: ranks
// must agree on each call, buffers overlap only in place, and the order of a sum follows its size.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "arena.h"
#include "stream.h"

namespace emulator {

constexpr int kMostRanks = 8;
constexpr size_t kSlotWords = 1 << 13;

/// What the ranks of a communicator share. It starts as zeros.
struct Board {
  std::atomic<int64_t> arrivals;
  /// By rank: the kind and size of the call that it is in.
  size_t calls[kMostRanks];
  /// By sender, and then by receiver.
  float slots[kMostRanks][kMostRanks][kSlotWords];
};

}  // namespace emulator

struct ncclComm {
  emulator::Board* board;
  int size;
  int rank;
  int64_t barriers = 0;
};

namespace emulator {

namespace {

using Communicators = Handles<ncclComm>;

enum class Exchange { gather, scatteredSum, allToAll };

/// One rank's side of a call: for each peer, the words that go to it, and where those from it go.
struct Transfers {
  Exchange kind;
  ncclComm_t communicator;
  cudaStream_t stream;
  size_t count;
  const float* sent[kMostRanks]{};
  float* received[kMostRanks]{};
};

thread_local bool isGrouping = false;
thread_local std::optional<Transfers> grouped;

void barrier(ncclComm& communicator) {
  communicator.board->arrivals++;
  const int64_t everyone = ++communicator.barriers * communicator.size;
  while (communicator.board->arrivals < everyone) std::this_thread::yield();
}

void exchange(ncclComm& communicator, const Transfers& t) {
  auto& [board, size, rank, barriers] = communicator;
  board->calls[rank] = 4 * t.count + static_cast<size_t>(t.kind);
  for (size_t first = 0; first < t.count; first += kSlotWords) {
    const size_t words = std::min(kSlotWords, t.count - first);
    for (int peer = 0; peer < size; peer++) {
      std::memcpy(board->slots[rank][peer], t.sent[peer] + first, words * sizeof(float));
    }
    barrier(communicator);
    for (int turn = 0; turn < size; turn++) {
      const int peer = static_cast<int>((rank + turn + t.count) % size);
      require(board->calls[peer] == board->calls[rank], "Two ranks are in different NCCL calls.",
              cudaErrorLaunchFailure);
      const float* from = board->slots[peer][rank];
      float* to = t.received[peer] + first;
      if (t.kind != Exchange::scatteredSum || turn == 0) {
        std::memcpy(to, from, words * sizeof(float));
      } else {
        for (size_t i = 0; i < words; i++) to[i] += from[i];
      }
    }
    barrier(communicator);
  }
}

void queueTransfers(const Transfers& t) {
  const std::shared_ptr<ncclComm> communicator = Communicators::get(t.communicator);
  forbidCapture(t.stream, "NCCL");
  const auto check = [=] {
    for (int peer = 0; peer < communicator->size; peer++) {
      require(isDeviceMemory(t.sent[peer], t.count * sizeof(float)) &&
                  isDeviceMemory(t.received[peer], t.count * sizeof(float)),
              "An NCCL buffer is not inside one live allocation.");
    }
  };
  require(t.count > 0, "An NCCL call has nothing to send.");
  check();
  enqueue(t.stream, [=] {
    check();
    exchange(*communicator, t);
  });
}

/// A call whose one part goes to or comes from an array of parts.
void requireInPlaceOrApart(const float* part, const float* parts, const Transfers& t) {
  const ncclComm& communicator = *Communicators::get(t.communicator);
  const bool isApart = part + t.count <= parts || part >= parts + communicator.size * t.count;
  require(isApart || part == parts + communicator.rank * t.count,
          "NCCL's buffers overlap, and not in place.");
}

Transfers& groupedWith(size_t count, int peer, ncclComm_t communicator, cudaStream_t stream) {
  require(isGrouping, "Only sends and receives in a group are emulated.", cudaErrorNotSupported);
  if (!grouped) grouped = Transfers{Exchange::allToAll, communicator, stream, count};
  require(grouped->count == count && grouped->communicator == communicator && grouped->stream == stream,
          "Only a group that is one all-to-all is emulated.", cudaErrorNotSupported);
  require(peer >= 0 && peer < Communicators::get(communicator)->size, "There is no such peer.");
  return *grouped;
}

ncclResult_t ncclCall(const std::function<void()>& body) {
  return call(body) == cudaSuccess ? ncclSuccess : ncclInvalidArgument;
}

}  // namespace

}  // namespace emulator

using namespace emulator;

ncclResult_t ncclGetVersion(int* version) {
  *version = 22900;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSystemError ? "unhandled system error" : "invalid argument";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> made = 0;
  std::snprintf(id->internal, sizeof(id->internal), "/espalier-%d-%d", getpid(), made++);
  shm_unlink(id->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank) {
  return ncclCall([&] {
    require(ranks <= kMostRanks && rank >= 0 && rank < ranks, "There is no such rank.");
    const int file = shm_open(id.internal, O_CREAT | O_RDWR, 0600);
    require(file >= 0 && ftruncate(file, sizeof(Board)) == 0, "Shared memory could not be made.");
    void* board = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    require(board != MAP_FAILED, "Shared memory could not be mapped.");
    *communicator = Communicators::create({static_cast<Board*>(board), ranks, rank});
    barrier(**communicator);
    if (rank == 0) shm_unlink(id.internal);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  return ncclCall([&] {
    require(Communicators::get(communicator).use_count() == 1, "A communicator has work that has not run.");
    munmap(communicator->board, sizeof(Board));
    Communicators::destroy(communicator);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) {
  const char* state = std::getenv("ESPALIER_EMULATOR_NCCL");
  *error = state && std::strcmp(state, "broken") == 0 ? ncclSystemError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* sent, void* received, size_t sentCount, ncclDataType_t,
                           ncclComm_t communicator, cudaStream_t stream) {
  return ncclCall([&] {
    Transfers t{Exchange::gather, communicator, stream, sentCount};
    requireInPlaceOrApart(static_cast<const float*>(sent), static_cast<float*>(received), t);
    for (int peer = 0; peer < communicator->size; peer++) {
      t.sent[peer] = static_cast<const float*>(sent);
      t.received[peer] = static_cast<float*>(received) + peer * sentCount;
    }
    queueTransfers(t);
  });
}

ncclResult_t ncclReduceScatter(const void* sent, void* received, size_t receivedCount, ncclDataType_t type,
                               ncclRedOp_t, ncclComm_t communicator, cudaStream_t stream) {
  return ncclCall([&] {
    require(type == ncclFloat32, "Only sums of float32 are emulated.", cudaErrorNotSupported);
    Transfers t{Exchange::scatteredSum, communicator, stream, receivedCount};
    requireInPlaceOrApart(static_cast<float*>(received), static_cast<const float*>(sent), t);
    for (int peer = 0; peer < communicator->size; peer++) {
      t.sent[peer] = static_cast<const float*>(sent) + peer * receivedCount;
      t.received[peer] = static_cast<float*>(received);
    }
    queueTransfers(t);
  });
}

ncclResult_t ncclGroupStart() {
  return ncclCall(
      [] { require(!std::exchange(isGrouping, true), "Groups within groups are not emulated."); });
}

ncclResult_t ncclGroupEnd() {
  return ncclCall([] {
    require(std::exchange(isGrouping, false), "No group has been started.");
    if (const auto transfers = std::exchange(grouped, {})) queueTransfers(*transfers);
  });
}

ncclResult_t ncclSend(const void* sent, size_t count, ncclDataType_t, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return ncclCall(
      [&] { groupedWith(count, peer, communicator, stream).sent[peer] = static_cast<const float*>(sent); });
}

ncclResult_t ncclRecv(void* received, size_t count, ncclDataType_t, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return ncclCall(
      [&] { groupedWith(count, peer, communicator, stream).received[peer] = static_cast<float*>(received); });
}
