#include "engine/parameter.h"

#include <numeric>

#include "engine/check.h"
#include "engine/nf4.h"

namespace espalier {

namespace {

/// Far more than fits in memory, so that such a model is refused for that, and small enough not to overflow.
constexpr int64_t kLargestSide = int64_t{1} << 30;
constexpr int64_t kMostNumbers = int64_t{1} << 52;
/// Smaller weights keep float32 moments, which cost next to nothing.
constexpr int64_t kFewestCodedNumbers = 4096;

WeightSpec checked(WeightSpec spec) {
  require(spec.shape.size() == 1 || spec.shape.size() == 2, "The weight ", spec.name,
          " must have 1 or 2 dimensions.");
  for (int64_t side : spec.shape) {
    require(side > 0 && side <= kLargestSide, "The weight ", spec.name, " has a dimension of ", side, ".");
  }
  require(spec.shape.size() == 1 || spec.shape[0] * spec.shape[1] <= kMostNumbers, "The weight ", spec.name,
          " would not fit in any memory.");
  require(!spec.float32 || spec.shape.size() == 1, "The weight ", spec.name,
          " is a matrix, and only a vector can be kept in float32.");
  return spec;
}

bool isMoment(WeightPart part) {
  return part == WeightPart::firstMoment || part == WeightPart::secondMoment;
}

}  // namespace

Parameter::Parameter(Device& device, Ranks& ranks, WeightSpec spec, Dtype dtype, bool trainable,
                     WeightUse use)
    : device_(device),
      ranks_(ranks),
      spec_(checked(std::move(spec))),
      dtype_(spec_.float32 ? Dtype::float32 : dtype),
      trainable_(trainable && !spec_.frozen),
      shard_(ranks.placement(), spec_, trainable_, use),
      packed_(device),
      vector_(device, isMatrix() ? 0 : cols()),
      master_(device),
      gradient_(device),
      firstMoment_(device, moment_code::Order::first, shard_.rows, cols()),
      secondMoment_(device, moment_code::Order::second, shard_.rows, cols()) {}

PackedWeight Parameter::packedAt(DevicePointer<std::byte> data, int64_t rows) const {
  return {data, rows, cols(), dtype_, storesCodes(quantized_)};
}

PackedWeight Parameter::packed() {
  if (!shard_.ofComputeCopy) return packedAt(packed_.reserve(computeBytes(dtype_, quantized_)), rows());
  return packedAt(lentCopy_ ? asBytes(lentCopy_->memory.data()) : gathered_.data(), rows());
}

PackedWeight Parameter::packedShard() {
  if (!shard_.isPackable) return {};
  const int64_t before = shard_.ofComputeCopy ? 0 : shard_.index * shard_.rowsEach;
  const DevicePointer<std::byte> data = packed_.reserve(computeBytes(dtype_, quantized_));
  return packedAt(data + packedBytes(before, dtype_, quantized_), shard_.rowsEach);
}

void Parameter::quantize() {
  require(isMatrix() && !trainable_ && !packed_.data(), "The weight ", spec_.name,
          " can be quantized only if it is a frozen matrix that has not been used.");
  quantized_ = true;
}

bool Parameter::storesCodes(bool quantized) const {
  return quantized && cols() % nf4::kBlock == 0;
}

int64_t Parameter::packedBytes(int64_t rows, Dtype dtype, bool quantized) const {
  return storesCodes(quantized) ? nf4::packedBytes(rows, cols()) : device_.packedBytes(rows, cols(), dtype);
}

int64_t Parameter::computeBytes(Dtype dtype, bool quantized) const {
  if (!isMatrix()) return cols() * bytesOf(Dtype::float32);
  if (shard_.ofComputeCopy) return packedBytes(shard_.rowsEach, dtype, quantized);
  return packedBytes(shard_.isPackable ? paddedRows() : rows(), dtype, quantized);
}

int64_t Parameter::gatheredBytes(Dtype dtype, bool quantized) const {
  return shard_.ofComputeCopy ? packedBytes(paddedRows(), dtype, quantized) : 0;
}

int64_t Parameter::masterBytes() const {
  return spec_.frozen ? 0 : shard_.rows * cols() * bytesOf(Dtype::float32);
}

int64_t Parameter::wholeGradientBytes() const {
  return trainable_ && shard_.holders > 1 ? paddedRows() * cols() * bytesOf(Dtype::float32) : 0;
}

int64_t Parameter::trainingBytes(bool adam8bit) const {
  if (spec_.frozen) return 0;
  const int64_t unreduced = shard_.reducesEachPass ? 0 : wholeGradientBytes();
  return 2 * masterBytes() + unreduced + 2 * firstMoment_.bytes(hasCodedMoments(adam8bit));
}

bool Parameter::hasCodedMoments(bool adam8bit) const {
  return adam8bit && isMatrix() && rows() * cols() >= kFewestCodedNumbers;
}

void Parameter::setAdam8bit(bool adam8bit) {
  firstMoment_.setCoded(hasCodedMoments(adam8bit));
  secondMoment_.setCoded(hasCodedMoments(adam8bit));
}

Buffer<float>& Parameter::bufferOf(WeightPart part) {
  require(trainable_, "This model was not loaded for training.");
  return part == WeightPart::value ? master_ : gradient_;
}

Moment& Parameter::moment(WeightPart part) {
  require(trainable_, "This model was not loaded for training.");
  return part == WeightPart::firstMoment ? firstMoment_ : secondMoment_;
}

Matrix Parameter::part(WeightPart part) {
  return {bufferOf(part).reserve(shard_.rows * cols()), shard_.rows, cols()};
}

Matrix Parameter::gradient() {
  if (shard_.holders == 1) return part(WeightPart::gradient);
  const int64_t floats = paddedRows() * cols();
  if (!shard_.reducesEachPass) return {unreduced_.reserve(floats), rows(), cols()};
  if (!lentGradient_) {
    lentGradient_ = ranks_.loans().take(floats);
    zero(device_, {lentGradient_->memory.data(), paddedRows(), cols()});
  }
  return {lentGradient_->memory.data(), rows(), cols()};
}

void Parameter::clearGradient() {
  if (gradient_.data()) zero(device_, part(WeightPart::gradient));
  lentGradient_.reset();
  unreduced_.clear();
}

void Parameter::write(WeightPart part, std::span<const float> values) {
  require(std::ssize(values) == shard_.rows * cols(), "The weight ", spec_.name, " needs ",
          shard_.rows * cols(), " numbers, not ", values.size(), ".");
  writeRows(0, values, part);
}

void Parameter::writeRows(int64_t firstRow, std::span<const float> values, WeightPart which) {
  const int64_t count = std::ssize(values) / cols();
  require(
      count > 0 && count * cols() == std::ssize(values) && firstRow >= 0 && count <= shard_.rows - firstRow,
      "The weight ", spec_.name, " does not have whole rows for ", values.size(), " numbers from row ",
      firstRow, " on.");
  require(firstRow % kRowsPackedTogether == 0 &&
              (count % kRowsPackedTogether == 0 || firstRow + count == shard_.rows),
          "The weight ", spec_.name, " must be written in multiples of ", kRowsPackedTogether, " rows.");
  if (isMoment(which)) return moment(which).write(firstRow, values);
  if (which == WeightPart::gradient) {
    return device_.upload(std::as_bytes(values), asBytes(part(which).data + firstRow * cols()));
  }
  std::vector<float> decoded;
  if (quantized_ && !storesCodes(true)) {
    static_assert(kRowsPackedTogether % nf4::kBlock == 0, "No block may span two writes.");
    decoded.assign(values.begin(), values.end());
    nf4::roundToLevels(decoded);
    values = decoded;
  }
  Buffer<float> passing(device_, trainable_ ? 0 : std::ssize(values), Usage::working);
  const DevicePointer<float> target =
      trainable_ ? part(WeightPart::value).data + firstRow * cols() : passing.data();
  device_.upload(std::as_bytes(values), asBytes(target));
  const Matrix source{target, count, cols()};
  if (shard_.isPackable) {
    device_.launch(kernel::PackWeight{source, packedShard(), firstRow});
  } else if (shard_.holders == 1) {
    device_.launch(kernel::Round{source, vector(), dtype_});
  }
}

std::vector<float> Parameter::read(WeightPart part, int64_t firstRow, int64_t rowCount) {
  require(firstRow >= 0 && rowCount > 0 && rowCount <= shard_.rows - firstRow, "The weight ", spec_.name,
          " does not have ", rowCount, " rows from row ", firstRow, " on.");
  if (isMoment(part)) return moment(part).read(firstRow, rowCount);
  const int64_t size = rowCount * cols();
  if (trainable_ || part != WeightPart::value) {
    Buffer<float>& source = bufferOf(part);
    return source.data() ? source.read(size, firstRow * cols()) : std::vector<float>(size);
  }
  if (!isMatrix()) return vector_.read(size);

  // Looking up the rows undoes the device's layout.
  std::vector<int32_t> wanted(rowCount);
  std::iota(wanted.begin(), wanted.end(), firstRow);
  Buffer<int32_t> ids(device_);
  Buffer<float> unpacked(device_, size);
  device_.launch(kernel::Embed{packedShard(), ids.assign(wanted), {unpacked.data(), rowCount, cols()}});
  return unpacked.read(size);
}

}  // namespace espalier
