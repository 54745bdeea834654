// MPI's own errors end the whole job, with its own message, so no call here checks a status.
#pragma once

#include <mpi.h>

#include <vector>

#include "engine/collectives.h"

namespace espalier::mpi {

/// Collectives on an MPI communicator, which it owns. One thread calls it at a time.
class Group final : public HostCollectives {
 public:
  explicit Group(MPI_Comm communicator);
  Group(const Group&) = delete;
  ~Group() override;

  int64_t rank() const override { return rank_; }
  int64_t size() const override { return size_; }
  void allGather(DevicePointer<float> own, DevicePointer<float> parts, int64_t words) override;
  void allToAll(DevicePointer<float> sent, DevicePointer<float> received, int64_t words) override;
  /// It adds in an order that the ranks' numbers fix, so a run does not depend on which machines they are on.
  void reduceScatter(DevicePointer<float> parts, int64_t words) override;
  std::shared_ptr<HostCollectives> split(int64_t colour) override;

 private:
  MPI_Comm communicator_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<float> received_;
};

}  // namespace espalier::mpi
