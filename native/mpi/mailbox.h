#pragma once

#include <mpi.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

namespace espalier::mpi {

/// Messages between the first rank and each of the others, in order, on a thread of their own. The others
/// answer each with one. That thread also tells each side that the other is alive, however busy the rest of
/// its process is.
class Mailbox {
 public:
  using Bytes = std::vector<std::byte>;
  /// It is called on the mailbox's thread. An empty message means that the rank has gone silent.
  using Deliver = std::function<void(int rank, Bytes message)>;

  /// Every rank must make one at once.
  Mailbox(double silenceSeconds, Deliver deliver);
  /// Waits briefly for what has yet to be sent.
  ~Mailbox();

  /// The message must not be empty.
  void send(int rank, Bytes message);

 private:
  using Clock = std::chrono::steady_clock;
  struct Transfer {
    int rank;
    Bytes bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void run();
  /// Each returns whether it has work under way, or has just had some.
  bool progressSends(std::list<Transfer> fresh);
  bool progressReceives();
  /// Counts one beat of silence from each peer, and returns a sign of life for each.
  std::list<Transfer> beat();

  MPI_Comm communicator_;
  int rank_ = 0;
  /// The messages received, less those sent.
  int64_t unanswered_ = 0;
  int mostSilentBeats_;
  Deliver deliver_;
  std::vector<int> peers_;
  /// By rank. Beats are counted, and not seconds, so that a machine that slept does not give the others up.
  std::vector<int> silentBeats_;
  std::list<Transfer> sending_;
  std::list<Transfer> receiving_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Transfer> unsent_;
  bool isStopping_ = false;
  std::thread thread_;
};

}  // namespace espalier::mpi
