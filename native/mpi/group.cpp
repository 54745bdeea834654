#include "mpi/group.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "engine/check.h"

namespace espalier::mpi {

namespace {

/// A sum takes this much from each rank at a time, which is then still in the cache when it is added.
constexpr int64_t kWordsPerRound = 1 << 16;

int countOf(int64_t words) {
  require(words <= INT32_MAX, "MPI cannot send ", words, " numbers at once. Use more ranks.");
  return static_cast<int>(words);
}

/// MPI's own wait spins, which takes the core from the agents, or from the very rank that it waits for.
void finish(MPI_Request request) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (int isDone = 0; MPI_Test(&request, &isDone, MPI_STATUS_IGNORE), !isDone;) {
    if (std::chrono::steady_clock::now() - start < 2s) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
}

}  // namespace

Group::Group(MPI_Comm communicator) : communicator_(communicator) {
  MPI_Comm_rank(communicator_, &rank_);
  MPI_Comm_size(communicator_, &size_);
}

Group::~Group() {
  int isOver = 0;
  MPI_Finalized(&isOver);
  if (!isOver) MPI_Comm_free(&communicator_);
}

void Group::allGather(DevicePointer<float> own, DevicePointer<float> parts, int64_t words) {
  const void* sent = own.raw == parts.raw + rank_ * words ? MPI_IN_PLACE : own.raw;
  MPI_Request request;
  MPI_Iallgather(sent, countOf(words), MPI_INT32_T, parts.raw, countOf(words), MPI_INT32_T, communicator_,
                 &request);
  finish(request);
}

void Group::allToAll(DevicePointer<float> sent, DevicePointer<float> received, int64_t words) {
  MPI_Request request;
  MPI_Ialltoall(sent.raw, countOf(words), MPI_INT32_T, received.raw, countOf(words), MPI_INT32_T,
                communicator_, &request);
  finish(request);
}

void Group::reduceScatter(DevicePointer<float> parts, int64_t words) {
  // Every part is offered at once, so that each rank can take its own at its own pace.
  std::vector<MPI_Request> sends;
  for (int64_t first = 0; first < words; first += kWordsPerRound) {
    for (int peer = 0; peer < size_; peer++) {
      if (peer == rank_) continue;
      MPI_Isend(parts.raw + peer * words + first, countOf(std::min(kWordsPerRound, words - first)), MPI_FLOAT,
                peer, 0, communicator_, &sends.emplace_back());
    }
  }
  received_.resize(kWordsPerRound);
  for (int64_t first = 0; first < words; first += kWordsPerRound) {
    const int count = countOf(std::min(kWordsPerRound, words - first));
    float* sum = parts.raw + rank_ * words + first;
    for (int turn = 1; turn < size_; turn++) {
      MPI_Request request;
      MPI_Irecv(received_.data(), count, MPI_FLOAT, (rank_ + turn) % size_, 0, communicator_, &request);
      finish(request);
      std::transform(sum, sum + count, received_.data(), sum, std::plus{});
    }
  }
  for (MPI_Request request : sends) finish(request);
}

std::shared_ptr<HostCollectives> Group::split(int64_t colour) {
  MPI_Comm part;
  MPI_Comm_split(communicator_, static_cast<int>(colour), rank_, &part);
  return std::make_shared<Group>(part);
}

}  // namespace espalier::mpi
