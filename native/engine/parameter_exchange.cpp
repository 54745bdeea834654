// What a sharded weight's holders send each other.
#include "engine/parameter.h"

namespace espalier {

namespace {

DevicePointer<float> asWords(DevicePointer<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.raw)};
}

constexpr int64_t kWordBytes = bytesOf(Dtype::float32);

}  // namespace

void Parameter::publish() {
  if (!trainable_ || shard_.ofComputeCopy) return;
  if (shard_.isPackable) {
    if (shard_.holders == 1) return;
    const int64_t words = packedBytes(shard_.rowsEach, dtype_, quantized_) / kWordBytes;
    return ranks_.holders(spec_.copies).allGather(asWords(packedShard().data), asWords(packed().data), words);
  }
  Matrix whole = part(WeightPart::value);
  Loans::Loan loan;
  if (shard_.holders > 1) {
    loan = ranks_.loans().take(paddedRows() * cols());
    const Matrix own{loan->memory.data() + shard_.index * shard_.rowsEach * cols(), shard_.rowsEach, cols()};
    zero(device_, own);
    if (whole.rows > 0) device_.launch(kernel::CopyColumns{whole, 0, {own, false}, 0, cols()});
    ranks_.holders(spec_.copies).allGather(own.data, loan->memory.data(), own.size());
    whole = {loan->memory.data(), rows(), cols()};
  }
  if (isMatrix()) {
    device_.launch(kernel::PackWeight{whole, packed()});
  } else {
    device_.launch(kernel::Round{whole, vector(), dtype_});
  }
}

void Parameter::reduceGradient() {
  if (!trainable_ || shard_.holders == 1) return;
  const DevicePointer<float> whole = gradient().data;
  ranks_.holders(spec_.copies).reduceScatter(whole, shard_.rowsEach * cols());
  if (shard_.rows > 0) {
    const Matrix own{whole + shard_.firstRow * cols(), shard_.rows, cols()};
    device_.launch(kernel::CopyColumns{own, 0, {part(WeightPart::gradient), true}, 0, cols()});
  }
  lentGradient_.reset();
  unreduced_.clear();
}

void Parameter::gather(bool lasting) {
  if (!shard_.ofComputeCopy || packed().data) return;
  const int64_t bytes = gatheredBytes(dtype_, quantized_);
  if (lasting) {
    gathered_.reserve(bytes);
  } else {
    lentCopy_ = ranks_.loans().take(bytes / kWordBytes);
  }
  const PackedWeight own = packedShard();
  const PackedWeight whole = packed();
  Collectives& holders = ranks_.holders(spec_.copies);
  // The first array's padding runs into the place of the second, which therefore comes last.
  const int64_t first = device_.firstArrayBytes(own);
  if (first > 0) holders.allGather(asWords(own.data), asWords(whole.data), first / kWordBytes);
  holders.allGather(asWords(own.data + first), asWords(whole.data + device_.firstArrayBytes(whole)),
                    (bytes / shard_.holders - first) / kWordBytes);
}

void Parameter::scatter() {
  gathered_.clear();
  lentCopy_.reset();
}

}  // namespace espalier
