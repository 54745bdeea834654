// Tests one kernel on a device against the reference. A test is one function of a `Side`, which makes
// the operands, launches, and returns what it read back.
#pragma once

#include <functional>

#include "engine/ranks.h"
#include "test/cases.h"

namespace espalier::test {

using Floats = std::vector<float>;

/// A device, and memory on it that lasts as long as this does. The same calls give the same numbers on every
/// side. The reference, like a CPU, holds a BF16 matrix as float32, with the same rounded numbers. A write
/// just past the end of any array fails the test.
class Side {
 public:
  explicit Side(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  static Side reference();
  Side(const Side&) = delete;
  ~Side();

  Device& device() const { return *device_; }
  Ranks& ranks() { return alone_; }
  bool isCuda() const { return device_->activationDtype(Dtype::bfloat16) == Dtype::bfloat16; }
  void launch(const Kernel& kernel) const { device_->launch(kernel); }

  /// Random host numbers, with mean 0.
  Floats numbers(int64_t count, float deviation = 1);

  Matrix matrix(int64_t rows, int64_t cols, Dtype dtype, const Floats& values);
  /// A large matrix repeats itself after a prime number of entries, so it is quick to make.
  Matrix random(int64_t rows, int64_t cols, Dtype dtype = Dtype::float32, float deviation = 1);
  /// All NaN, for a kernel to overwrite.
  Matrix poisoned(int64_t rows, int64_t cols, Dtype dtype = Dtype::float32);
  Matrix zeros(int64_t rows, int64_t cols, Dtype dtype = Dtype::float32);
  /// Random if it is to be added to, and otherwise poisoned.
  Output output(int64_t rows, int64_t cols, Dtype dtype, bool accumulate);
  /// `PackWeight` of a float32 matrix, into poisoned memory.
  PackedWeight pack(const Matrix& source, Dtype dtype);
  /// Random, at the size that keeps a product about as large as its input.
  PackedWeight weight(int64_t outputs, int64_t inputs, Dtype dtype);
  /// Random, from 0 up to `limit`. They may repeat.
  DevicePointer<int32_t> ids(int64_t count, int32_t limit);

  /// Zeros.
  template <class T>
  DevicePointer<T> allocate(int64_t count) {
    return {reinterpret_cast<T*>(allocateBytes(count * int64_t{sizeof(T)}).raw)};
  }
  template <class T>
  DevicePointer<T> array(const std::vector<T>& values) {
    const DevicePointer<T> data = allocate<T>(std::ssize(values));
    if (!values.empty()) device_->upload(std::as_bytes(std::span(values)), asBytes(data));
    return data;
  }

  Floats read(const Matrix& matrix) const;
  template <class T>
  std::vector<T> read(DevicePointer<T> data, int64_t count) const {
    std::vector<T> values(count);
    if (count > 0) device_->download(asBytes(data), std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  DevicePointer<std::byte> allocateBytes(int64_t bytes);
  /// Fills the matrix with `values`, over and over.
  Matrix tiled(int64_t rows, int64_t cols, Dtype dtype, Floats values);

  std::shared_ptr<Device> device_;
  Ranks alone_{*device_, {}};
  std::mt19937 random_{1};
  std::vector<std::pair<DevicePointer<std::byte>, int64_t>> allocations_;
};

/// Runs `body` on a device and on the reference, and compares each of its results with `close`.
testing::AssertionResult matchesReference(std::shared_ptr<Device> device, double tolerance,
                                          const std::function<std::vector<Floats>(Side&)>& body);

/// For `matchesReference`: what storing a result as `dtype` may cost, with a little float32 arithmetic.
constexpr double toleranceOf(Dtype dtype) {
  return dtype == Dtype::float32 ? 1e-5 : 5e-3;
}

}  // namespace espalier::test
