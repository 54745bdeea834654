#include "test/side.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/reference/reference.h"

namespace espalier::test {

namespace {

constexpr int64_t kPeriod = 1'000'003;
/// It follows every array, and is NaN in either dtype, so reading it spoils a result too.
const std::vector<std::byte> kGuard(64, std::byte{0xff});

}  // namespace

Side Side::reference() {
  return Side(reference::makeDevice());
}

Side::~Side() {
  for (const auto& [memory, bytes] : allocations_) {
    try {
      EXPECT_TRUE(read(memory + bytes, std::ssize(kGuard)) == kGuard)
          << "something wrote past an array of " << bytes << " bytes";
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    device_->release(memory, bytes + std::ssize(kGuard));
  }
}

DevicePointer<std::byte> Side::allocateBytes(int64_t bytes) {
  const DevicePointer<std::byte> memory = device_->allocate(bytes + std::ssize(kGuard), Usage::dense);
  allocations_.emplace_back(memory, bytes);
  device_->upload(kGuard, memory + bytes);
  return memory;
}

Floats Side::numbers(int64_t count, float deviation) {
  std::normal_distribution<float> draw(0, deviation);
  Floats values(count);
  for (float& value : values) value = draw(random_);
  return values;
}

Matrix Side::zeros(int64_t rows, int64_t cols, Dtype dtype) {
  const Dtype stored = device_->activationDtype(dtype);
  return {{reinterpret_cast<float*>(allocateBytes(rows * cols * bytesOf(stored)).raw)}, rows, cols, stored};
}

Matrix Side::tiled(int64_t rows, int64_t cols, Dtype dtype, Floats values) {
  const Matrix made = zeros(rows, cols, dtype);
  std::vector<uint16_t> halves;
  for (float& value : values) {
    value = reference::roundTo(dtype, value);
    if (made.dtype == Dtype::bfloat16) halves.push_back(std::bit_cast<uint32_t>(value) >> 16);
  }
  const auto tile = halves.empty() ? std::as_bytes(std::span(values)) : std::as_bytes(std::span(halves));
  const int64_t bytes = made.size() * bytesOf(made.dtype);
  for (int64_t done = 0; done < bytes; done += std::ssize(tile)) {
    device_->upload(tile.first(std::min<int64_t>(std::ssize(tile), bytes - done)), asBytes(made.data) + done);
  }
  return made;
}

Matrix Side::matrix(int64_t rows, int64_t cols, Dtype dtype, const Floats& values) {
  if (std::ssize(values) != rows * cols) throw std::invalid_argument("The values do not fill the matrix.");
  return tiled(rows, cols, dtype, values);
}

Matrix Side::random(int64_t rows, int64_t cols, Dtype dtype, float deviation) {
  return tiled(rows, cols, dtype, numbers(std::min(rows * cols, kPeriod), deviation));
}

Matrix Side::poisoned(int64_t rows, int64_t cols, Dtype dtype) {
  return tiled(rows, cols, dtype, Floats(std::min(rows * cols, kPeriod), NAN));
}

Output Side::output(int64_t rows, int64_t cols, Dtype dtype, bool accumulate) {
  return {accumulate ? random(rows, cols, dtype) : poisoned(rows, cols, dtype), accumulate};
}

PackedWeight Side::pack(const Matrix& source, Dtype dtype) {
  const int64_t bytes = device_->packedBytes(source.rows, source.cols, dtype);
  const PackedWeight packed{array(std::vector(bytes, kGuard[0])), source.rows, source.cols, dtype};
  launch(kernel::PackWeight{source, packed});
  return packed;
}

PackedWeight Side::weight(int64_t outputs, int64_t inputs, Dtype dtype) {
  return pack(random(outputs, inputs, Dtype::float32, 1 / std::sqrt(inputs)), dtype);
}

DevicePointer<int32_t> Side::ids(int64_t count, int32_t limit) {
  std::vector<int32_t> values(count);
  for (int32_t& id : values) id = random_() % limit;
  return array(values);
}

Floats Side::read(const Matrix& matrix) const {
  if (matrix.dtype == Dtype::float32) return read(matrix.data, matrix.size());
  const DevicePointer<uint16_t> halves{reinterpret_cast<uint16_t*>(matrix.data.raw)};
  Floats values;
  for (uint32_t half : read(halves, matrix.size())) values.push_back(std::bit_cast<float>(half << 16));
  return values;
}

testing::AssertionResult matchesReference(std::shared_ptr<Device> device, double tolerance,
                                          const std::function<std::vector<Floats>(Side&)>& body) {
  Side tested(std::move(device));
  Side plain = Side::reference();
  const std::vector<Floats> actual = body(tested);
  const std::vector<Floats> expected = body(plain);
  if (actual.size() != expected.size() || actual.empty()) {
    return testing::AssertionFailure() << "wrong number of results";
  }
  for (size_t i = 0; i < actual.size(); i++) {
    testing::AssertionResult result = close(actual[i], expected[i], tolerance);
    if (!result) return result << " in result " << i;
  }
  return testing::AssertionSuccess();
}

}  // namespace espalier::test
