#pragma once

#include "engine/buffer.h"
#include "engine/graph.h"
#include "engine/moment.h"
#include "engine/shard.h"

namespace espalier {

/// The arrays that belong to a weight. Each is read and written as float32, however it is stored.
enum class WeightPart { value, gradient, firstMoment, secondMoment };

/// One weight: the copy that kernels compute with and, if it is trained, its master copy and optimizer state.
/// Each is allocated, as zeros, when it is first asked for. Where ranks shard it, its parts are read, written
/// and updated as if `shard()`'s rows were all that it has.
class Parameter {
 public:
  Parameter(Device& device, Ranks& ranks, WeightSpec spec, Dtype dtype, bool trainable, WeightUse use);

  const WeightSpec& spec() const { return spec_; }
  const Shard& shard() const { return shard_; }
  bool isMatrix() const { return spec_.shape.size() == 2; }
  int64_t rows() const { return isMatrix() ? spec_.shape[0] : 1; }
  int64_t cols() const { return spec_.shape.back(); }

  /// The whole compute copy of a matrix, and of a vector. A sharded one has no data unless it is gathered.
  PackedWeight packed();
  Matrix vector() const { return {vector_.data(), 1, cols()}; }
  /// What a backward pass adds the whole gradient to.
  Matrix gradient();

  bool isTrainable() const { return trainable_; }
  /// Makes a frozen matrix NF4, before it is first used. Blocks run over the flattened matrix, so if its rows
  /// are not whole blocks, it holds the decoded numbers as an ordinary weight, and saves no memory.
  void quantize();

  /// What its compute copy takes: always, and on top of that while a sharded one is gathered.
  int64_t computeBytes(Dtype dtype, bool quantized) const;
  int64_t gatheredBytes(Dtype dtype, bool quantized) const;
  /// The master copy, the gradient and the moments.
  int64_t trainingBytes(bool adam8bit) const;
  int64_t masterBytes() const;
  /// What it borrows while its holders add up its gradient.
  int64_t wholeGradientBytes() const;
  /// A change sets the moments to zero.
  void setAdam8bit(bool adam8bit);

  /// The master copy or the gradient of a trainable weight, and one of its moments.
  Matrix part(WeightPart part);
  Moment& moment(WeightPart part);
  /// Where the optimizer may pack the updated rows. If that is nowhere, `publish` packs them.
  PackedWeight packedShard();
  void clearGradient();

  void write(WeightPart part, std::span<const float> values);
  /// Writes whole rows. They begin at a multiple of `kRowsPackedTogether`, and end at one or at the last row.
  void writeRows(int64_t firstRow, std::span<const float> values, WeightPart which = WeightPart::value);
  std::vector<float> read(WeightPart part) { return read(part, 0, shard_.rows); }
  std::vector<float> read(WeightPart part, int64_t firstRow, int64_t rowCount);

  // All of a weight's holders must call these together. They are in parameter_exchange.cpp.

  /// Brings the compute copy up to date with the master copy, after a write or an update.
  void publish();
  /// Adds up what `gradient` has been given, and keeps the shard's rows of it.
  void reduceGradient();
  /// Makes a sharded compute copy whole: for one use, or with `lasting` until `scatter`.
  void gather(bool lasting);
  /// Ends one use.
  void endUse() { lentCopy_.reset(); }
  void scatter();

 private:
  bool hasCodedMoments(bool adam8bit) const;
  Buffer<float>& bufferOf(WeightPart part);
  bool storesCodes(bool quantized) const;
  int64_t packedBytes(int64_t rows, Dtype dtype, bool quantized) const;
  /// The rows that a whole copy has room for, with the last holders' padding.
  int64_t paddedRows() const { return shard_.holders * shard_.rowsEach; }
  PackedWeight packedAt(DevicePointer<std::byte> data, int64_t rows) const;

  Device& device_;
  Ranks& ranks_;
  WeightSpec spec_;
  Dtype dtype_;
  bool trainable_;
  bool quantized_ = false;
  Shard shard_;
  Buffer<std::byte> packed_;
  Buffer<float> vector_;
  Buffer<float> master_;
  Buffer<float> gradient_;
  Moment firstMoment_;
  Moment secondMoment_;
  Buffer<std::byte> gathered_{device_, 0, Usage::working};
  Loans::Loan lentCopy_;
  Loans::Loan lentGradient_;
  /// The whole gradient of a weight that does not reduce it in each pass.
  Buffer<float> unreduced_{device_};
};

}  // namespace espalier
