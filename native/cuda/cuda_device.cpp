#include <algorithm>

#include "cuda/attention/plan.h"
#include "cuda/gpu.h"
#include "cuda/graphs.h"
#include "cuda/kernels/coded_weight.h"
#include "cuda/kernels/kernels.h"
#include "cuda/matmul/linear.h"
#include "cuda/nccl_group.h"
#include "cuda/pool.h"
#include "cuda/staging.h"

namespace espalier::cuda {

namespace {

/// Larger passes keep the GPU busy for longer than their launches take, and seldom recur.
constexpr int64_t kMostRecordedRows = 512;

class Stream {
 public:
  Stream() { check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate"); }
  Stream(const Stream&) = delete;
  ~Stream() {
    ignore(cudaStreamSynchronize(stream_));
    ignore(cudaStreamDestroy(stream_));
  }
  operator cudaStream_t() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// The half of the device that its kernels' own buffers use, so it is made before them and outlives them.
class Memory : public Device {
 public:
  DevicePointer<std::byte> allocate(int64_t bytes, Usage usage) override {
    const DevicePointer<std::byte> memory{pool_->allocate(bytes, stream_)};
    if (usage != Usage::working) zero(memory, bytes);
    return memory;
  }
  void release(DevicePointer<std::byte> memory, int64_t) noexcept override {
    ignore(cudaFreeAsync(memory.raw, stream_));
  }
  void upload(std::span<const std::byte> source, DevicePointer<std::byte> target) override {
    staging_.upload(source, target.raw);
  }
  void download(DevicePointer<std::byte> source, std::span<std::byte> target) override {
    staging_.download(source.raw, target);
  }
  void zero(DevicePointer<std::byte> memory, int64_t bytes) override {
    check(cudaMemsetAsync(memory.raw, 0, bytes, stream_), "cudaMemsetAsync");
  }
  void synchronize() override { staging_.drain(); }

 protected:
  std::shared_ptr<Pool> pool_ = Pool::shared();
  Stream stream_;
  Staging staging_{stream_};
};

class CudaDevice final : public Memory {
 public:
  explicit CudaDevice(const Gpu& gpu) : context_(*this, stream_, gpu) {}

  int64_t packedBytes(int64_t outputs, int64_t inputs, Dtype dtype) const override {
    return outputs * strideOf({{}, outputs, inputs, dtype}) * bytesOf(dtype);
  }
  Dtype activationDtype(Dtype weights) const override { return weights; }
  /// Each chunk adds to the whole of the weight's gradient, so chunks are large: 1 GiB of logits, or 4,096
  /// rows.
  int64_t headRows(int64_t vocabSize) const override {
    return std::clamp<int64_t>((int64_t{1} << 28) / vocabSize / 256 * 256, 256, 4096);
  }
  std::string tune(std::span<const ProductShape> shapes, const std::string& earlier) override {
    graphs_.clear();
    return linears_.tune(shapes, earlier);
  }
  std::unique_ptr<AttentionPlan> planAttention(const TreeLayout& tree) override {
    rows_ = std::ssize(tree.rowSlots);
    return planner_.plan(tree);
  }

  void launch(const Kernel& kernel) override {
    const auto dispatch = [&](const auto& chosen) {
      if constexpr (requires { linears_.run(chosen); }) {
        linears_.run(chosen);
      } else {
        run(chosen, context_);
      }
    };
    std::visit(dispatch, kernel);
  }

  void repeat(std::vector<int64_t> key, const AttentionPlan& plan,
              const std::function<void()>& launches) override {
    if (rows_ > kMostRecordedRows) return launches();
    for (int64_t part : launchKey(plan)) key.push_back(part);
    key.push_back(context_.scratchVersion());
    graphs_.run(key, launches);
  }

  std::shared_ptr<Collectives> connect(std::shared_ptr<HostCollectives> ranks) override {
    return connectNccl(*ranks, stream_);
  }
  int64_t firstArrayBytes(const PackedWeight& weight) const override {
    return weight.quantized ? codeBytesOf(weight) : 0;
  }

 private:
  Context context_;
  Linears linears_{context_};
  Planner planner_{context_};
  Graphs graphs_{stream_};
  int64_t rows_ = 0;
};

}  // namespace

std::shared_ptr<Device> makeDevice() {
  return std::make_shared<CudaDevice>(findGpu());
}

}  // namespace espalier::cuda
