// Kernels that move rows.
#include <algorithm>

#include "cuda/kernels/coded_weight.h"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/pieces.h"

namespace espalier::cuda {

namespace {

template <int n>
__global__ void packRows(Matrix source, Matrix target) {
  const auto [row, col] = spanPlace<kWide>(source.cols);
  if (row >= source.rows || col >= source.cols) return;
  store(target, row * target.cols + col,
        loadUpTo<n>(source.data.raw, source.dtype, row * source.cols + col, source.cols - col));
}

/// If there are `ids`, they choose the source's rows, counted from `firstId`. Any other row is zeros.
template <int n>
__global__ void copyRows(kernel::CopyColumns k, const int32_t* ids, int32_t firstId, int64_t rows) {
  const auto [row, col] = spanPlace<n>(k.width);
  if (row >= rows || col >= k.width) return;
  const int64_t to = row * k.target.cols + k.targetStart + col;
  const int64_t from = ids ? ids[row] - firstId : row;
  const Fetched<n> source =
      fetchIf<n>(from >= 0 && from < k.source.rows, k.source, from * k.source.cols + k.sourceStart + col);
  const Fetched<n> before = fetchIf<n>(k.target.accumulate, k.target, to);
  storeOnto(k.target, to, before, widen(source, k.source.dtype));
}

void copy(const kernel::CopyColumns& k, const int32_t* ids, int32_t firstId, int64_t rows, Context& context) {
  withWidth(k.source.cols | k.sourceStart | k.target.cols | k.targetStart | k.width, [&](auto n) {
    context.launch(copyRows<n()>, spanGrid(rows, k.width, n()), k, ids, firstId, rows);
  });
}

// Scattering sorts the rows by id, so that each id's rows form a run that is summed in a fixed order. A run
// is cut into segments that are summed side by side, so that a frequent token does not leave one warp working
// alone.

/// Sorting by counting takes quadratic time, so rows are scattered this many at a time.
constexpr int64_t kBatchRows = 4096;
constexpr int kSegmentRows = 64;

/// Where a row is once the batch is sorted.
struct alignas(16) Rank {
  int32_t place;
  /// The rows with its id that come before it, and those from it on.
  int32_t earlier;
  int32_t remaining;
  int32_t id;
};

struct Batch {
  int64_t firstRow;
  int rows;
  Rank* ranks;
  /// By place, the row in the batch.
  int32_t* sorted;
  /// Row `place / kSegmentRows` is the sum of the segment at `place`, unless that begins a run. No two share
  /// a row, since each follows a whole segment.
  Matrix segmentSums;
};

/// A warp to each row.
__global__ void rankRows(const int32_t* __restrict__ ids, int32_t firstId, Batch batch) {
  const int row = static_cast<int>(spanIndex());
  if (row >= batch.rows) return;
  const int32_t id = ids[row];
  int smaller = 0;
  int earlier = 0;
  int equal = 0;
#pragma unroll 8
  for (int other = threadIdx.x % kWarp; other < batch.rows; other += kWarp) {
    const int32_t otherId = ids[other];
    smaller += otherId < id;
    earlier += otherId == id && other < row;
    equal += otherId == id;
  }
  const int place = acrossLanes(smaller + earlier, Sum{});
  earlier = acrossLanes(earlier, Sum{});
  equal = acrossLanes(equal, Sum{});
  if (threadIdx.x % kWarp != 0) return;
  batch.ranks[row] = {place, earlier, equal - earlier, id - firstId};
  batch.sorted[place] = row;
}

/// Sums a piece of the rows `rowAt(0)` to `rowAt(count - 1)`, in that order.
template <int n, class RowAt>
__device__ __forceinline__ Numbers<n> sumRows(const Matrix& source, int64_t col, int count, RowAt rowAt) {
  constexpr int kInFlight = 4;
  Numbers<n> sum{};
  for (int first = 0; first < count; first += kInFlight) {
    Fetched<n> pieces[kInFlight]{};
#pragma unroll
    for (int i = 0; i < kInFlight; i++) {
      if (first + i < count) pieces[i] = fetch<n>(source, rowAt(first + i) * source.cols + col);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; i++) sum = sum + widen(pieces[i], source.dtype);
  }
  return sum;
}

template <int n>
__global__ void sumAllRows(kernel::SumRows k) {
  const int64_t col = flatIndex<n>();
  if (col >= k.out.cols) return;
  store(k.out, col, sumRows<n>(k.source, col, static_cast<int>(k.source.rows), [](int64_t i) { return i; }));
}

__device__ __forceinline__ bool isOutside(const Matrix& target, const Rank& rank) {
  return rank.id < 0 || rank.id >= target.rows;
}

/// Adds each run's first segment to the target, and sets the sums of the others aside.
template <int n>
__global__ void sumSegments(Matrix source, Output target, Batch batch) {
  const auto [row, col] = spanPlace<n>(source.cols);
  if (row >= batch.rows || col >= source.cols) return;
  const Rank rank = batch.ranks[row];
  if (rank.earlier % kSegmentRows != 0 || isOutside(target, rank)) return;
  const int64_t to = rank.id * target.cols + col;
  const Fetched<n> before = fetchIf<n>(rank.earlier == 0, target, to);
  const Numbers<n> sum = sumRows<n>(source, col, min(rank.remaining, int{kSegmentRows}),
                                    [&](int i) { return batch.firstRow + batch.sorted[rank.place + i]; });
  if (rank.earlier == 0) {
    storeOnto(target, to, before, sum);
  } else {
    store(batch.segmentSums, rank.place / kSegmentRows * source.cols + col, sum);
  }
}

template <int n>
__global__ void addLaterSegments(Output target, Batch batch) {
  const auto [row, col] = spanPlace<n>(target.cols);
  if (row >= batch.rows || col >= target.cols) return;
  const Rank rank = batch.ranks[row];
  if (rank.earlier != 0 || rank.remaining <= kSegmentRows || isOutside(target, rank)) return;
  const Numbers<n> sum = sumRows<n>(batch.segmentSums, col, (rank.remaining - 1) / kSegmentRows,
                                    [&](int i) { return rank.place / kSegmentRows + 1 + i; });
  storeOrAdd(target, rank.id * target.cols + col, sum);
}

}  // namespace

void run(const kernel::PackWeight& k, Context& context) {
  if (k.target.quantized) return packCoded(k, context);
  Matrix target = paddedMatrixOf(k.target);
  target.data = target.data + floatsFor(k.firstRow * target.cols, target.dtype);
  withWidth(k.source.cols, [&](auto n) {
    context.launch(packRows<n()>, spanGrid(k.source.rows, k.source.cols, kWide), k.source, target);
  });
}

void run(const kernel::Embed& k, Context& context) {
  if (k.table.quantized) return decodeRows(k.table, k.ids.raw, k.out, context);
  copy({paddedMatrixOf(k.table), 0, {k.out, false}, 0, k.out.cols}, k.ids.raw, k.firstId, k.out.rows,
       context);
}

void run(const kernel::GatherRows& k, Context& context) {
  copy({k.source, 0, {k.out, false}, 0, k.out.cols}, k.ids.raw, 0, k.out.rows, context);
}

void run(const kernel::CopyColumns& k, Context& context) {
  copy(k, nullptr, 0, k.source.rows, context);
}

void run(const kernel::SumRows& k, Context& context) {
  withWidth(k.out.cols, [&](auto n) { context.launch(sumAllRows<n()>, flatGrid(k.out.cols, n()), k); });
}

void run(const kernel::ScatterAddRows& k, Context& context) {
  if (!k.target.data) return;
  const int64_t cols = k.source.cols;
  const int64_t segments = divideUp(std::min(k.source.rows, kBatchRows), kSegmentRows);
  std::byte* scratch =
      context.scratch(kBatchRows * (sizeof(Rank) + sizeof(int32_t)) + segments * cols * sizeof(float));
  auto* ranks = reinterpret_cast<Rank*>(scratch);
  auto* sorted = reinterpret_cast<int32_t*>(ranks + kBatchRows);
  const Matrix segmentSums{{reinterpret_cast<float*>(sorted + kBatchRows)}, segments, cols};
  const Output target{k.target, true};

  for (int64_t first = 0; first < k.source.rows; first += kBatchRows) {
    const int rows = static_cast<int>(std::min(kBatchRows, k.source.rows - first));
    const Batch batch{first, rows, ranks, sorted, segmentSums};
    context.launch(rankRows, spanGrid(rows, 1, 1), k.ids.raw + first, k.firstId, batch);
    withWidth(cols, [&](auto n) {
      const Grid grid = spanGrid(rows, cols, n());
      context.launch(sumSegments<n()>, grid, k.source, target, batch);
      if (rows > kSegmentRows) context.launch(addLaterSegments<n()>, grid, target, batch);
    });
  }
}

}  // namespace espalier::cuda
