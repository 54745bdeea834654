#include "mpi/group.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "engine/check.h"

namespace espalier::mpi {

namespace {

/// A sum takes this much from each rank at a time, which is then still in the cache when it is added.
constexpr int64_t kWordsPerRound = 1 << 17;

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
  received_.resize(size_ * kWordsPerRound);
  for (int64_t first = 0; first < words; first += kWordsPerRound) {
    const int count = countOf(std::min(kWordsPerRound, words - first));
    MPI_Datatype stretch, spaced;
    MPI_Type_contiguous(count, MPI_FLOAT, &stretch);
    MPI_Type_create_resized(stretch, 0, words * int64_t{sizeof(float)}, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Request request;
    MPI_Ialltoall(parts.raw + first, 1, spaced, received_.data(), count, MPI_FLOAT, communicator_, &request);
    finish(request);
    MPI_Type_free(&spaced);
    MPI_Type_free(&stretch);

    float* sum = parts.raw + rank_ * words + first;
    for (int64_t rank = 1; rank < size_; rank++) {
      const float* before = rank == 1 ? received_.data() : sum;
      std::transform(before, before + count, received_.data() + rank * count, sum, std::plus{});
    }
  }
}

std::shared_ptr<HostCollectives> Group::split(int64_t colour) {
  MPI_Comm part;
  MPI_Comm_split(communicator_, static_cast<int>(colour), rank_, &part);
  return std::make_shared<Group>(part);
}

}  // namespace espalier::mpi
