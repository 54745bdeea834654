// Linear layers and embeddings, on weights that are stored as `panelsOf` or coded_weight.h describes.
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/weight_columns.h"

namespace espalier::cpu::ESPALIER_PATH {

namespace {

/// The backward products take their reduction in blocks of at most this, which bounds their packed operands.
constexpr int64_t kBlockSteps = 512;

Strided<float> rowsOf(const Matrix& matrix) {
  return {matrix.data.raw, matrix.cols};
}

/// Calls `block(first, length)` on nearly equal blocks of a reduction, each starting on a whole vector of
/// words.
template <class Block>
void forEachBlock(int64_t length, Words words, const Block& block) {
  const int64_t blocks = divideUp(stepsOf(length, words), kBlockSteps);
  const int64_t size = roundUp(divideUp(length, blocks), 2 * kLanes);
  for (int64_t first = 0; first < length; first += size) block(first, std::min(size, length - first));
}

/// Room for both packed operands of one product.
struct Operands {
  Operands(Workers& workers, int64_t rows, int64_t cols, int64_t steps)
      : panels(divideUp(cols, kPanelCols)), a{nullptr, spreadStride(steps)}, b{nullptr, steps * kPanelCols} {
    const int64_t aWords = roundUp(rows, kLanes) * a.stride;
    a.data = workers.shared(aWords + panels * b.stride);
    b.data = a.data + aWords;
  }

  int64_t panels;
  Strided<float> a;
  Strided<float> b;
};

/// Whether a float32 matrix can be an A as it is. Rows that are a multiple of 4 KiB apart would share one
/// set of the cache, and an odd length would leave half a pair.
bool needsNoPacking(const Matrix& matrix, Words words) {
  return words == Words::floats && matrix.cols % 2 == 0 && matrix.cols % 1024 != 0;
}

/// dX = dOut * weight.
template <Words words, class Columns>
void inputGradient(const kernel::LinearBackward& k, Workers& workers) {
  const int64_t rows = k.dOut.rows;
  const int64_t inputs = k.weight.inputs;
  forEachBlock(k.weight.outputs, words, [&](int64_t first, int64_t length) {
    const int64_t steps = paddedSteps(length, words);
    Operands packed(workers, rows, inputs, steps);
    if (needsNoPacking(k.dOut, words)) {
      packed.a = rowsOf(k.dOut).at(0, first);
    } else {
      const auto dOut = sourceOf(rowsOf(k.dOut).at(0, first), rows, length);
      workers.each(rows, length / 4, [&](int64_t row) { packRow<words>(dOut, row, packed.a.row(row)); });
    }
    workers.each(divideUp(inputs, kLanes), steps * 16, [&](int64_t strip) {
      const Columns weight{k.weight};
      const int64_t input = strip * kLanes;
      float* target = packed.b.row(input / kPanelCols) + input % kPanelCols;
      for (int64_t step = 0; step < steps; step += kLanes) {
        const int64_t output = first + step * numbersPerStep(words);
        const auto wordsOf = [&](int i) {
          const Floats low = weight.at(output, input + i);
          return words == Words::pairs ? pairNeighbours(low, weight.at(output + kLanes, input + i)) : low;
        };
        transpose(wordsOf, [&](int j, Floats lanes) { store(target + (step + j) * kPanelCols, lanes); });
      }
    });
    const Strided<float> start = k.dX.accumulate || first > 0 ? rowsOf(k.dX) : Strided<float>{};
    multiply({words, rows, inputs, stepsOf(length, words), packed.a, packed.b, start, rowsOf(k.dX)}, workers);
  });
}

/// dWeight += dOut^T * x.
template <Words words>
void weightGradient(const kernel::LinearBackward& k, Workers& workers) {
  forEachBlock(k.x.rows, words, [&](int64_t first, int64_t length) {
    const Operands packed(workers, k.dOut.cols, k.x.cols, paddedSteps(length, words));
    const auto dOut = sourceOf(rowsOf(k.dOut).at(first, 0), length, k.dOut.cols);
    const auto x = sourceOf(rowsOf(k.x).at(first, 0), length, k.x.cols);
    workers.each(divideUp(dOut.cols, kLanes), length * 8, [&](int64_t strip) {
      packTransposedRows<words>(dOut, strip * kLanes, packed.a.at(strip * kLanes, 0));
    });
    workers.each(packed.panels, length * 16,
                 [&](int64_t panel) { packPanel<words>(x, panel * kPanelCols, packed.b.row(panel)); });
    const Strided<float> dWeight = rowsOf(k.dWeight);
    multiply({words, dOut.cols, x.cols, stepsOf(length, words), packed.a, packed.b, dWeight, dWeight},
             workers);
  });
}

void biasGradient(const kernel::LinearBackward& k, Workers& workers) {
  workers.each(divideUp(k.dOut.cols, kLanes), k.dOut.rows * 4, [&](int64_t strip) {
    const int64_t col = strip * kLanes;
    Floats sum{};
    for (int64_t row = 0; row < k.dOut.rows; row++) sum += load(rowOf(k.dOut, row) + col, k.dOut.cols - col);
    storeOrAdd(k.dBias.data.raw + col, sum, k.dOut.cols - col, true);
  });
}

/// out = start + x * weight^T.
void project(const Matrix& source, const PackedWeight& weight, Strided<const float> start, const Matrix& out,
             Workers& workers) {
  const Words xWords = fastestWords(weight.dtype);
  Strided<float> a = rowsOf(source);
  const auto x = sourceOf(a, source.rows, source.cols);
  if (!needsNoPacking(source, xWords)) {
    const int64_t stride = spreadStride(paddedSteps(x.cols, xWords));
    a = {workers.shared(x.rows * stride), stride};
    withWords(xWords, [&](auto words) {
      workers.each(x.rows, x.cols / 4, [&](int64_t row) { packRow<words()>(x, row, a.row(row)); });
    });
  }
  const Words words = weight.quantized ? xWords : storedWords(weight.dtype);
  Product product{words, x.rows, out.cols, stepsOf(x.cols, words), a, {}, start, rowsOf(out)};
  if (weight.quantized) return multiplyCoded(product, weight, workers);
  product.b = panelsOf(weight);
  multiply(product, workers);
}

void scaleBy(float scale, const Matrix& matrix) {
  float* numbers = matrix.data.raw;
  forEachVector(matrix.size(),
                [&](int64_t i, int64_t n) { store(numbers + i, load(numbers + i, n) * scale, n); });
}

/// Room for a LoRA's inner product or its gradient.
Matrix lowRank(const Matrix& x, const PackedWeight& down, Workers& workers) {
  return {{workers.held(x.rows * down.outputs)}, x.rows, down.outputs};
}

}  // namespace

int64_t packedBytes(int64_t outputs, int64_t inputs, Dtype dtype) {
  return roundUp(outputs, kPanelCols) * paddedSteps(inputs, storedWords(dtype)) * 4;
}

void run(const kernel::PackWeight& k, Workers& workers) {
  static_assert(kRowsPackedTogether % kPanelCols == 0);
  if (k.target.quantized) return packCoded(k, workers);
  const auto source = sourceOf(rowsOf(k.source), k.source.rows, k.source.cols);
  const Strided<float> panels = panelsOf(k.target).at(k.firstRow / kPanelCols, 0);
  withWords(storedWords(k.target.dtype), [&](auto words) {
    workers.each(divideUp(source.rows, kPanelCols), panels.stride, [&](int64_t panel) {
      packTransposedPanel<words()>(source, panel * kPanelCols, panels.row(panel));
    });
  });
}

void run(const kernel::Embed& k, Workers& workers) {
  if (k.table.quantized) return embedCoded(k, workers);
  const Strided<float> panels = panelsOf(k.table);
  workers.each(k.out.rows, k.out.cols * 4, [&](int64_t row) {
    const int64_t id = k.ids.raw[row] - k.firstId;
    float* out = rowOf(k.out, row);
    if (id < 0 || id >= k.table.outputs) return std::fill(out, out + k.out.cols, 0.0f);
    const float* words = panels.row(id / kPanelCols) + id % kPanelCols;
    for (int64_t col = 0; col < k.out.cols; col++) {
      if (k.table.dtype == Dtype::float32) {
        out[col] = words[col * kPanelCols];
      } else {
        const auto pair = as<uint32_t>(words[col / 2 * kPanelCols]);
        out[col] = as<float>(col % 2 == 0 ? pair << 16 : pair & 0xffff0000);
      }
    }
  });
}

void run(const kernel::Linear& k, Workers& workers) {
  project(k.x, k.weight, {k.bias.data.raw, 0}, k.out, workers);
}

void run(const kernel::LinearBackward& k, Workers& workers) {
  if (k.dOut.rows == 0) return;
  withDtype(k.weight.dtype, [&](auto dtype) {
    constexpr Words words = fastestWords(dtype());
    if (k.dX.data && k.weight.quantized) inputGradient<words, CodedColumns<dtype()>>(k, workers);
    if (k.dX.data && !k.weight.quantized) inputGradient<words, WeightColumns>(k, workers);
    if (k.dWeight.data) weightGradient<words>(k, workers);
  });
  if (k.dBias.data) biasGradient(k, workers);
}

void run(const kernel::Lora& k, Workers& workers) {
  const Matrix inner = lowRank(k.x, k.down, workers);
  project(k.x, k.down, {}, inner, workers);
  scaleBy(k.scale, inner);
  project(inner, k.up, rowsOf(k.out), k.out, workers);
}

void run(const kernel::LoraBackward& k, Workers& workers) {
  // The inner product is used up before its gradient takes its place.
  const Matrix inner = lowRank(k.x, k.down, workers);
  if (k.dUp.data) {
    project(k.x, k.down, {}, inner, workers);
    scaleBy(k.scale, inner);
    run(kernel::LinearBackward{inner, k.up, k.dOut, {}, k.dUp, {}}, workers);
  }
  if (!k.dX.data && !k.dDown.data) return;
  run(kernel::LinearBackward{{}, k.up, k.dOut, {inner, false}, {}, {}}, workers);
  scaleBy(k.scale, inner);
  run(kernel::LinearBackward{k.x, k.down, inner, {k.dX, true}, k.dDown, {}}, workers);
}

}  // namespace espalier::cpu::ESPALIER_PATH
