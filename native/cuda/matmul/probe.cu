#include <algorithm>

#include "cuda/kernels/numbers.h"
#include "cuda/matmul/probe.h"
#include "cuda/matmul/tiled.h"

namespace espalier::cuda {

namespace {

/// The input repeats after this many rows. It is prime, so each row comes to every place in a tile.
constexpr int64_t kPeriod = 67;
constexpr int64_t kMostOutputBytes = 512 << 20;
constexpr int kProbeThreads = 128;

__device__ __forceinline__ uint32_t scramble(uint64_t key) {
  key = (key ^ key >> 31) * 0x9e3779b97f4a7c15u;
  key = (key ^ key >> 29) * 0xd6e8feb86659fd93u;
  return static_cast<uint32_t>(key >> 32);
}

/// Fills a factor with numbers of either sign from 1/128 to 2. Rounding to BF16 would hide nearly any change
/// in the order of a random sum. So inputs read the same backwards, and odd rows of the weight read as their
/// own negatives: those outputs cancel, and what is left of them is nothing but rounding error.
__global__ void __launch_bounds__(kProbeThreads) fillFactor(Operand factor, bool isWeight) {
  for (int64_t row = blockIdx.x; row < factor.rows; row += gridDim.x) {
    const uint64_t seed = isWeight ? kPeriod + row : row % kPeriod;
    for (int64_t col = threadIdx.x; col < factor.cols; col += kProbeThreads) {
      const bool mirrored = (!isWeight || row % 2 == 1) && col >= factor.cols / 2;
      const uint32_t bits = scramble(seed << 32 | (mirrored ? factor.cols - 1 - col : col));
      const uint32_t number = ((bits & 0x83ff) | 0x3c00) ^ (mirrored && isWeight ? 0x8000 : 0);
      static_cast<Bf16*>(factor.data)[row * factor.stride + col] = static_cast<Bf16>(number);
    }
  }
}

__global__ void __launch_bounds__(kProbeThreads)
    compareRows(Operand out, Operand expected, int64_t firstRow, int32_t* differs) {
  const int64_t width = out.stride * bytesOf(out.dtype) / int64_t{sizeof(uint4)};
  uint32_t difference = 0;
  for (int64_t row = blockIdx.x; row < out.rows; row += gridDim.x) {
    for (int64_t i = threadIdx.x; i < width; i += kProbeThreads) {
      const uint4 a = static_cast<const uint4*>(out.data)[row * width + i];
      const uint4 b = static_cast<const uint4*>(expected.data)[(firstRow + row) % kPeriod * width + i];
      difference |= (a.x ^ b.x) | (a.y ^ b.y) | (a.z ^ b.z) | (a.w ^ b.w);
    }
  }
  if (difference != 0) atomicOr(differs, 1);
}

Grid gridOver(const Operand& operand, const Gpu& gpu) {
  const int64_t wanted = std::min<int64_t>(operand.rows, divideUp(operand.bytes(), 16 << 10));
  return {dim3(static_cast<unsigned>(std::min<int64_t>(wanted, gpu.multiprocessors * 16))), kProbeThreads};
}

/// Enough to give every multiprocessor a tile even if the weight is narrow, unless that takes too much
/// memory. The head, whose output is float32, is never cut short of the rows that it runs at.
int64_t mostRowsFor(const ProductShape& shape, const Context& context) {
  const int64_t rowBytes = shape.outputs * bytesOf(shape.outDtype) + shape.inputs * 2;
  const int64_t fillsGpu = std::min<int64_t>(context.gpu.multiprocessors * 128, shape.outputs * 16);
  const int64_t headRows = shape.outDtype == Dtype::float32 ? context.device.headRows(shape.outputs) : 0;
  return std::max(std::min(fillsGpu, std::max(kMostOutputBytes / rowBytes, headRows)), 2 * kPeriod);
}

/// Libraries change course at powers of two, so these lie on them, beside them and between them.
std::vector<int64_t> rowCountsUpTo(int64_t most) {
  std::vector<int64_t> counts{1, 2, 3, most};
  for (int64_t power = 4; power < most; power *= 2) {
    for (int64_t count : {power, power + 1, power * 3 / 2, power * 2 - 1}) {
      if (count < most) counts.push_back(count);
    }
  }
  return counts;
}

}  // namespace

Probe::Probe(const Context& context, Lt& lt, const ProductShape& shape)
    : context_(context), lt_(lt), differs_(context.device, 1) {
  const int64_t rows = mostRowsFor(shape, context);
  const int64_t inputs = roundUp(shape.inputs, kWide);
  x_ = allocate(rows + kPeriod, inputs, Dtype::bfloat16);
  weight_ = allocate(shape.outputs, inputs, Dtype::bfloat16);
  out_ = allocate(rows, shape.outputs, shape.outDtype);
  expected_ = allocate(kPeriod, shape.outputs, shape.outDtype);
  context.launch(fillFactor, gridOver(x_, context.gpu), x_, false);
  context.launch(fillFactor, gridOver(weight_, context.gpu), weight_, true);
}

Operand Probe::allocate(int64_t rows, int64_t cols, Dtype dtype) {
  memory_.emplace_back(context_.device, rows * cols * bytesOf(dtype), Usage::working);
  return {memory_.back().data().raw, rows, cols, cols, dtype};
}

Product Probe::batch(int64_t rows, int64_t firstRow) const {
  return forwardProduct(x_.slice(firstRow, rows), weight_, out_.slice(0, rows));
}

void Probe::compare(int64_t rows, int64_t firstRow) {
  const Operand out = out_.slice(0, rows);
  context_.launch(compareRows, gridOver(out, context_.gpu), out, expected_, firstRow, differs_.data().raw);
}

bool Probe::allMatched() {
  const bool matched = differs_.read(1)[0] == 0;
  context_.device.zero(asBytes(differs_.data()), sizeof(int32_t));
  return matched;
}

Verdict Probe::judge(const Algorithm& algorithm) {
  const Product period = forwardProduct(x_.slice(0, kPeriod), weight_, expected_);
  if (!lt_.supports(period, algorithm) || !lt_.tryMultiply(period, algorithm)) return Verdict::unusable;

  bool runsAll = true;
  int64_t firstRow = 0;
  for (int64_t rows : rowCountsUpTo(out_.rows)) {
    // Each batch starts at another row, so an output that it failed to write would not match.
    firstRow = (firstRow + 29) % kPeriod;
    const Product product = batch(rows, firstRow);
    if (lt_.supports(product, algorithm) && lt_.tryMultiply(product, algorithm)) {
      compare(rows, firstRow);
    } else {
      runsAll = false;
    }
  }
  if (!allMatched()) return Verdict::unusable;

  multiplyTiled(context_, fastestTile(context_.gpu, kPeriod, out_.cols), batch(kPeriod), nullptr);
  compare(kPeriod, 0);
  if (allMatched()) return Verdict::sameAsOwn;

  // Nothing could stand in for it, so it must also accept batches that are too large to try.
  const auto accepts = [&](int64_t rows) { return lt_.supports(batch(rows), algorithm); };
  runsAll = runsAll && std::ranges::all_of(rowCountsUpTo(1 << 18), accepts);
  return runsAll ? Verdict::batchInvariant : Verdict::unusable;
}

}  // namespace espalier::cuda
