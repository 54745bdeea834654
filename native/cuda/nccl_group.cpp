#include "cuda/nccl_group.h"

#include "cuda/gpu.h"

#if defined(ESPALIER_NCCL_LIBRARY) || defined(ESPALIER_EMULATED)
#include <dlfcn.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

namespace espalier::cuda {

namespace {

#if defined(ESPALIER_EMULATED)
#define ESPALIER_NCCL_FUNCTION(name) decltype(::name)* name = ::name
#else
#define ESPALIER_NCCL_FUNCTION(name) decltype(::name)* name = load<decltype(::name)>(#name)

/// NCCL is loaded on first use, so that a machine that lacks it can still train on one GPU.
void* library() {
  static void* const handle = [] {
    if (void* found = dlopen(ESPALIER_NCCL_LIBRARY, RTLD_NOW)) return found;
    const std::string reason = dlerror();
    if (void* found = dlopen("libnccl.so.2", RTLD_NOW)) return found;
    throw std::runtime_error("NCCL does not load (" + reason +
                             "). Install it, or add its folder to LD_LIBRARY_PATH.");
  }();
  return handle;
}

template <class Function>
Function* load(const char* name) {
  if (void* symbol = dlsym(library(), name)) return reinterpret_cast<Function*>(symbol);
  throw std::runtime_error(std::string("This NCCL is too old: it has no ") + name + ".");
}
#endif

struct Api {
  ESPALIER_NCCL_FUNCTION(ncclGetVersion);
  ESPALIER_NCCL_FUNCTION(ncclGetErrorString);
  ESPALIER_NCCL_FUNCTION(ncclGetUniqueId);
  ESPALIER_NCCL_FUNCTION(ncclCommInitRank);
  ESPALIER_NCCL_FUNCTION(ncclCommDestroy);
  ESPALIER_NCCL_FUNCTION(ncclCommGetAsyncError);
  ESPALIER_NCCL_FUNCTION(ncclAllGather);
  ESPALIER_NCCL_FUNCTION(ncclReduceScatter);
  ESPALIER_NCCL_FUNCTION(ncclGroupStart);
  ESPALIER_NCCL_FUNCTION(ncclGroupEnd);
  ESPALIER_NCCL_FUNCTION(ncclSend);
  ESPALIER_NCCL_FUNCTION(ncclRecv);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void checkNccl(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  throw std::runtime_error(std::string(call) + " failed: " + api().ncclGetErrorString(status) +
                           ". NCCL_DEBUG=WARN says more.");
}

class NcclGroup final : public Collectives {
 public:
  NcclGroup(HostCollectives& ranks, cudaStream_t stream)
      : rank_(ranks.rank()), size_(ranks.size()), stream_(stream) {
    ncclUniqueId id{};
    if (rank_ == 0) checkNccl(api().ncclGetUniqueId(&id), "ncclGetUniqueId");
    std::vector<ncclUniqueId> ids(size_);
    ranks.allGatherValues(id, ids.data());
    checkNccl(
        api().ncclCommInitRank(&communicator_, static_cast<int>(size_), ids[0], static_cast<int>(rank_)),
        "ncclCommInitRank");
    watchdog_ = std::thread([this, closed = closing_.get_future()] { watch(closed); });
  }
  NcclGroup(const NcclGroup&) = delete;
  ~NcclGroup() override {
    ignore(cudaStreamSynchronize(stream_));
    closing_.set_value();
    watchdog_.join();
    api().ncclCommDestroy(communicator_);
  }

  int64_t rank() const override { return rank_; }
  int64_t size() const override { return size_; }

  void allGather(DevicePointer<float> own, DevicePointer<float> parts, int64_t words) override {
    checkNccl(api().ncclAllGather(own.raw, parts.raw, words, ncclInt32, communicator_, stream_),
              "ncclAllGather");
  }

  void allToAll(DevicePointer<float> sent, DevicePointer<float> received, int64_t words) override {
    checkNccl(api().ncclGroupStart(), "ncclGroupStart");
    for (int peer = 0; peer < size_; peer++) {
      const int64_t start = peer * words;
      checkNccl(api().ncclSend(sent.raw + start, words, ncclInt32, peer, communicator_, stream_), "ncclSend");
      checkNccl(api().ncclRecv(received.raw + start, words, ncclInt32, peer, communicator_, stream_),
                "ncclRecv");
    }
    checkNccl(api().ncclGroupEnd(), "ncclGroupEnd");
  }

  void reduceScatter(DevicePointer<float> parts, int64_t words) override {
    float* own = parts.raw + rank_ * words;
    checkNccl(api().ncclReduceScatter(parts.raw, own, words, ncclFloat32, ncclSum, communicator_, stream_),
              "ncclReduceScatter");
  }

 private:
  /// NCCL reports a broken link only to those who ask, and the stream would wait for ever. No call can be
  /// made to fail from here, so this rank ends, and the job with it.
  void watch(const std::future<void>& closed) const {
    while (closed.wait_for(std::chrono::seconds(1)) == std::future_status::timeout) {
      ncclResult_t error = ncclSuccess;
      api().ncclCommGetAsyncError(communicator_, &error);
      if (error == ncclSuccess || error == ncclInProgress) continue;
      std::fprintf(stderr, "error: NCCL failed: %s. NCCL_DEBUG=WARN says more.\n",
                   api().ncclGetErrorString(error));
      std::_Exit(1);
    }
  }

  int64_t rank_;
  int64_t size_;
  cudaStream_t stream_;
  ncclComm_t communicator_ = nullptr;
  std::promise<void> closing_;
  std::thread watchdog_;
};

}  // namespace

int ncclVersion() {
  int version = 0;
  checkNccl(api().ncclGetVersion(&version), "ncclGetVersion");
  return version;
}

std::shared_ptr<Collectives> connectNccl(HostCollectives& ranks, cudaStream_t stream) {
  return std::make_shared<NcclGroup>(ranks, stream);
}

}  // namespace espalier::cuda

#else

namespace espalier::cuda {

namespace {
constexpr char kNotBuilt[] =
    "The CUDA device was built without NCCL. Install it, or set NCCL_ROOT to its folder, and build again.";
}  // namespace

int ncclVersion() {
  throw std::runtime_error(kNotBuilt);
}

std::shared_ptr<Collectives> connectNccl(HostCollectives&, cudaStream_t) {
  throw std::runtime_error(kNotBuilt);
}

}  // namespace espalier::cuda

#endif
