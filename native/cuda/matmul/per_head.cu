// Products with each head's rows of a weight, all heads in one launch. Each output is one chain of steps, in
// order, from zero, so it does not depend on the batch.
#include "cuda/kernels/coded_weight.h"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/pieces.h"
#include "engine/per_head_steps.h"

namespace espalier::cuda {

namespace {

/// A block computes a square of outputs with this side, and takes the reduction in slices as long.
constexpr int kHeadSide = 64;
constexpr int kHeadThreads = kHeadSide / 16 * kWarp;
/// The padding spreads eight rows over the banks.
constexpr int kPanelStride = kHeadSide + kWide;

/// One head's part of an array, and how far it is to the next head's. Distances count numbers.
struct HeadPart {
  void* data;
  Dtype dtype;
  int64_t rows;
  int64_t cols;
  int64_t stride;
  int64_t first;
  int64_t headStride;

  __device__ __forceinline__ int64_t indexOf(int64_t row, int64_t col) const {
    return first + blockIdx.y * headStride + row * stride + col;
  }
  __device__ __forceinline__ float at(int64_t row, int64_t col) const {
    return load<1>(data, dtype, indexOf(row, col)).at[0];
  }
};

HeadPart columnsOf(const Matrix& matrix, int64_t heads) {
  return {matrix.data.raw,    matrix.dtype, matrix.rows, matrix.cols / heads, matrix.cols, 0,
          matrix.cols / heads};
}

/// The matrix's rows may be padded, past `cols`.
HeadPart rowsOf(const Matrix& matrix, int64_t cols, const kernel::HeadRows& rows) {
  return {matrix.data.raw,           matrix.dtype, rows.count, cols, matrix.cols, rows.first * matrix.cols,
          matrix.size() / rows.heads};
}

/// `out = scale * left * right` for each head, where a factor may be stored as its transpose.
struct HeadProducts {
  HeadPart left;
  HeadPart right;
  HeadPart out;
  int64_t depth;
  float scale;
  bool accumulate;

  __device__ __forceinline__ void put(int64_t row, int64_t col, float sum) const {
    if (row >= out.rows || col >= out.cols) return;
    const float value = accumulate ? fmaf(sum, scale, out.at(row, col)) : sum * scale;
    store<1>(out.data, out.dtype, out.indexOf(row, col), {value});
  }
};

/// Copies a square of a factor to shared memory, as BF16 and as it is stored. What lies outside is zero.
__device__ __forceinline__ void copySquare(const HeadPart& part, int64_t firstRow, int64_t firstCol,
                                           Bf16* panel) {
  constexpr int kPerRow = kHeadSide / kWide;
  constexpr int kRowsAtOnce = kHeadThreads / kPerRow;
  const bool isAligned = (part.cols | part.stride | part.first | part.headStride) % kWide == 0;
  const int col = threadIdx.x % kPerRow * kWide;
#pragma unroll
  for (int down = 0; down < kHeadSide; down += kRowsAtOnce) {
    const int row = down + threadIdx.x / kPerRow;
    const int64_t index = part.indexOf(firstRow + row, firstCol + col);
    const int64_t count = firstRow + row < part.rows ? part.cols - firstCol - col : 0;
    store(panel, Dtype::bfloat16, row * kPanelStride + col,
          isAligned ? loadUpTo<kWide>(part.data, part.dtype, index, count)
                    : loadUpTo<1>(part.data, part.dtype, index, count));
  }
}

/// Each warp has 16 rows of the square.
template <bool leftTransposed, bool rightTransposed>
__global__ void __launch_bounds__(kHeadThreads) multiplyOnTensorCores(HeadProducts p) {
  Bf16* left = reinterpret_cast<Bf16*>(sharedMemory());
  Bf16* right = left + kHeadSide * kPanelStride;
  const auto across = static_cast<unsigned>(divideUp(p.out.cols, kHeadSide));
  const int64_t firstRow = int64_t{blockIdx.x / across} * kHeadSide;
  const int64_t firstCol = int64_t{blockIdx.x % across} * kHeadSide;
  const int warpRow = threadIdx.x / kWarp * 16;
  const int lane = threadIdx.x % kWarp;
  // The two orders in which lanes point to the four quarters of a 16 x 16 piece.
  const int downFirst = lane % 16 * kPanelStride + lane / 16 * 8;
  const int acrossFirst = (lane % 8 + lane / 16 * 8) * kPanelStride + lane / 8 % 2 * 8;

  float sums[kHeadSide / 8][4] = {};
  for (int64_t slice = 0; slice < p.depth; slice += kHeadSide) {
    __syncthreads();
    copySquare(p.left, leftTransposed ? slice : firstRow, leftTransposed ? firstRow : slice, left);
    copySquare(p.right, rightTransposed ? firstCol : slice, rightTransposed ? slice : firstCol, right);
    __syncthreads();
    if (firstRow + warpRow >= p.out.rows) continue;
    for (int step = 0; step < kHeadSide && slice + step < p.depth; step += 16) {
      uint32_t a[4];
      if constexpr (leftTransposed) {
        loadTransposedMatrices(a, left + step * kPanelStride + warpRow + acrossFirst);
      } else {
        loadMatrices(a, left + warpRow * kPanelStride + step + downFirst);
      }
#pragma unroll
      for (int n = 0; n < kHeadSide / 8; n += 2) {
        if (firstCol + n * 8 >= p.out.cols) continue;
        uint32_t b[4];
        if constexpr (rightTransposed) {
          loadMatrices(b, right + n * 8 * kPanelStride + step + acrossFirst);
        } else {
          loadTransposedMatrices(b, right + step * kPanelStride + n * 8 + downFirst);
        }
        multiplyAdd(sums[n], a, b[0], b[1]);
        multiplyAdd(sums[n + 1], a, b[2], b[3]);
      }
    }
  }
#pragma unroll
  for (int n = 0; n < kHeadSide / 8; n++) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      p.put(firstRow + warpRow + lane / 4 + i / 2 * 8, firstCol + n * 8 + lane % 4 * 2 + i % 2, sums[n][i]);
    }
  }
}

/// A thread to each output.
template <bool leftTransposed, bool rightTransposed>
__global__ void multiplyInFloat32(HeadProducts p) {
  const int64_t row = flatIndex<1>() / p.out.cols;
  const int64_t col = flatIndex<1>() % p.out.cols;
  if (row >= p.out.rows) return;
  float sum = 0;
  for (int64_t i = 0; i < p.depth; i++) {
    sum = fmaf(leftTransposed ? p.left.at(i, row) : p.left.at(row, i),
               rightTransposed ? p.right.at(col, i) : p.right.at(i, col), sum);
  }
  p.put(row, col, sum);
}

struct HeadSteps {
  template <bool leftTransposed, bool rightTransposed>
  void queue(const HeadProducts& p, int64_t heads) const {
    if (dtype == Dtype::float32) {
      Grid grid = flatGrid(p.out.rows * p.out.cols, 1);
      grid.blocks.y = static_cast<unsigned>(heads);
      return context.launch(multiplyInFloat32<leftTransposed, rightTransposed>, grid, p);
    }
    const dim3 blocks(blocksFor(p.out.rows, kHeadSide) * blocksFor(p.out.cols, kHeadSide),
                      static_cast<unsigned>(heads));
    context.launch(multiplyOnTensorCores<leftTransposed, rightTransposed>,
                   {blocks, kHeadThreads, 2 * kHeadSide * kPanelStride * sizeof(Bf16)}, p);
  }

  void multiply(const per_head::Product& k) const {
    const int64_t heads = k.rows.heads;
    const HeadPart weight = rowsOf(paddedMatrixOf(decoded(k.weight, context)), k.weight.inputs, k.rows);
    const HeadPart x = columnsOf(k.x, heads);
    const HeadProducts p{x, weight, columnsOf(k.out, heads), x.cols, k.scale, k.out.accumulate};
    if (k.transposed) return queue<false, false>(p, heads);
    queue<false, true>(p, heads);
  }

  void addGradient(const per_head::Gradient& k) const {
    const int64_t heads = k.rows.heads;
    const HeadPart out = rowsOf(k.dWeight, k.dWeight.cols, k.rows);
    queue<true, false>(
        {columnsOf(k.ofRows, heads), columnsOf(k.ofInputs, heads), out, k.ofRows.rows, 1, true}, heads);
  }

  void launch(const kernel::LinearBackward& k) const { context.device.launch(k); }
  Matrix hold(int64_t rows, int64_t cols, Dtype of) const {
    return {{reinterpret_cast<float*>(context.held(rows * cols * bytesOf(of)))}, rows, cols, of};
  }

  Context& context;
  Dtype dtype;
};

}  // namespace

void run(const kernel::HeadLinear& k, Context& context) {
  per_head::run(k, HeadSteps{context, k.by.weight.dtype});
}

void run(const kernel::HeadLinearBackward& k, Context& context) {
  per_head::run(k, HeadSteps{context, k.by.weight.dtype});
}

}  // namespace espalier::cuda
