#pragma once

#include "cuda/status.h"

namespace espalier::cuda {

/// A group of the same ranks, each with its own GPU, whose exchanges are queued on this stream.
std::shared_ptr<Collectives> connectNccl(HostCollectives& ranks, cudaStream_t stream);

}  // namespace espalier::cuda
