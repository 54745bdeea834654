#include "mpi/mailbox.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace espalier::mpi {

namespace {

using namespace std::chrono_literals;

constexpr auto kBeat = 500ms;
constexpr auto kLastSendTime = 2s;
/// MPI has no way to sleep until a message comes. Naps of this share of the time since the last one add as
/// much to the wait for a pass, and cost an idle rank next to nothing.
constexpr int kNapsPerQuietTime = 16;
constexpr std::chrono::nanoseconds kShortestNap = 50us;
constexpr std::chrono::nanoseconds kLongestNap = 5ms;

bool isDone(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done;
}

}  // namespace

Mailbox::Mailbox(double silenceSeconds, Deliver deliver)
    : mostSilentBeats_(2 + static_cast<int>(std::min(1e9, std::ceil(1s * silenceSeconds / kBeat)))),
      deliver_(std::move(deliver)) {
  MPI_Comm_dup(MPI_COMM_WORLD, &communicator_);
  int size = 0;
  MPI_Comm_rank(communicator_, &rank_);
  MPI_Comm_size(communicator_, &size);
  for (int other = 0; other < size; other++) {
    if ((other == 0) != (rank_ == 0)) peers_.push_back(other);
  }
  silentBeats_.resize(size);
  thread_ = std::thread([this] { run(); });
}

Mailbox::~Mailbox() {
  {
    const std::lock_guard lock(mutex_);
    isStopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
  // MPI may still touch the memory of a transfer that never finished, and the process is ending.
  static auto* const abandoned = new std::list<Transfer>();
  abandoned->splice(abandoned->end(), sending_);
  abandoned->splice(abandoned->end(), receiving_);
}

void Mailbox::send(int rank, Bytes message) {
  {
    const std::lock_guard lock(mutex_);
    unsent_.push_back({rank, std::move(message)});
  }
  wake_.notify_one();
}

void Mailbox::run() {
  Clock::time_point lastWork = Clock::now();
  Clock::time_point lastBeat = lastWork;
  std::unique_lock lock(mutex_);
  while (!isStopping_) {
    std::list<Transfer> fresh = std::exchange(unsent_, {});
    lock.unlock();
    const Clock::time_point now = Clock::now();
    if (now - lastBeat >= kBeat) {
      lastBeat = now;
      fresh.splice(fresh.end(), beat());
    }
    const bool isSending = progressSends(std::move(fresh));
    if (progressReceives() || isSending) lastWork = now;
    lock.lock();
    // A rank that is at work on a call could not begin the next one, and each look takes its core.
    const bool isAtWork = rank_ > 0 && unanswered_ > 0 && lastWork != now;
    const std::chrono::nanoseconds nap = isAtWork ? kLongestNap : (now - lastWork) / kNapsPerQuietTime;
    // It never yields instead. The engine's thread would then keep the core for a whole time slice.
    wake_.wait_for(lock, std::clamp(nap, kShortestNap, kLongestNap),
                   [&] { return isStopping_ || !unsent_.empty(); });
  }
  const Clock::time_point deadline = Clock::now() + kLastSendTime;
  while (progressSends(std::exchange(unsent_, {})) && Clock::now() < deadline) std::this_thread::yield();
}

bool Mailbox::progressSends(std::list<Transfer> fresh) {
  for (auto& [rank, bytes, request] : fresh) {
    unanswered_ -= !bytes.empty();
    MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, rank, 0, communicator_, &request);
  }
  sending_.splice(sending_.end(), fresh);
  const bool hasWork = std::ranges::any_of(sending_, [](const Transfer& one) { return !one.bytes.empty(); });
  for (auto one = sending_.begin(); one != sending_.end();) {
    one = isDone(one->request) ? sending_.erase(one) : std::next(one);
  }
  return hasWork;
}

bool Mailbox::progressReceives() {
  for (;;) {
    int isFound = 0;
    MPI_Message message;
    MPI_Status status;
    // Open MPI looks before it takes in what has arrived, so one look would leave that for after the next
    // nap.
    for (int look = 0; look < 2 && !isFound; look++) {
      MPI_Improbe(MPI_ANY_SOURCE, 0, communicator_, &isFound, &message, &status);
    }
    if (!isFound) break;
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    silentBeats_[status.MPI_SOURCE] = 0;
    Transfer& transfer = receiving_.emplace_back(Transfer{status.MPI_SOURCE, Bytes(count)});
    MPI_Imrecv(transfer.bytes.data(), count, MPI_BYTE, &message, &transfer.request);
  }
  bool hasWork = false;
  for (; !receiving_.empty() && isDone(receiving_.front().request); receiving_.pop_front()) {
    Transfer& transfer = receiving_.front();
    if (transfer.bytes.empty()) continue;
    hasWork = true;
    unanswered_++;
    deliver_(transfer.rank, std::move(transfer.bytes));
  }
  return hasWork || !receiving_.empty();
}

std::list<Mailbox::Transfer> Mailbox::beat() {
  std::list<Transfer> signs;
  for (int peer : peers_) {
    if (++silentBeats_[peer] == mostSilentBeats_) deliver_(peer, {});
    signs.push_back({peer, {}});
  }
  return signs;
}

}  // namespace espalier::mpi
