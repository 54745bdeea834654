#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "cuda/graphs.h"
#include "cuda/matmul/lt.h"
#include "cuda/matmul/tiled.h"
#include "test/cuda/support.h"

#ifdef ESPALIER_EMULATED
#include "emulator/controls.h"
#endif

namespace espalier::test {

namespace {

struct Size {
  int64_t rows;
  int64_t outputs;
  int64_t inputs;
};

std::ostream& operator<<(std::ostream& out, const Size& size) {
  return out << size.rows << " rows of " << size.inputs << " to " << size.outputs;
}

std::vector<Size> awkwardSizes() {
  std::vector<Size> sizes{{1, 1, 1}, {5, 24, 40}, {37, 19, 13}, {3, 16, 67}, {35, 43, 16}};
  if (onRealGpu()) sizes.insert(sizes.end(), {{300, 520, 264}, {257, 1001, 131}, {4100, 72, 64}});
  return sizes;
}

/// Reaches the parts of a linear layer that a device would choose among. Its stream is not the device's.
class Direct {
 public:
  explicit Direct(Device& device) : context(device, makeStream(), cuda::findGpu()) {}
  ~Direct() { cuda::ignore(cudaStreamDestroy(context.stream)); }

  void finish() const { cuda::check(cudaStreamSynchronize(context.stream), "cudaStreamSynchronize"); }

  cuda::Context context;

 private:
  static cudaStream_t makeStream() {
    cudaStream_t stream = nullptr;
    cuda::check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    return stream;
  }
};

/// A forward pass with a bias, in the given tile if this is the CUDA side.
Floats withTile(Side& s, const cuda::Tile& tile, const Size& size, Dtype outDtype) {
  const Matrix x = s.random(size.rows, size.inputs, kBf16);
  const PackedWeight weight = s.weight(size.outputs, size.inputs, kBf16);
  const Matrix bias = s.random(1, size.outputs);
  const Matrix out = s.poisoned(size.rows, size.outputs, outDtype);
  if (s.isCuda()) {
    s.device().synchronize();
    const Direct direct(s.device());
    const cuda::Operand right{weight.data.raw, size.outputs, size.inputs, size.inputs, kBf16};
    const auto product = cuda::forwardProduct(cuda::operandOf(x), right, cuda::operandOf(out));
    cuda::multiplyTiled(direct.context, tile, product, bias.data.raw);
    direct.finish();
  } else {
    s.launch(kernel::Linear{x, weight, bias, out});
  }
  return s.read(out);
}

/// Numbers that BF16 holds exactly, so that it makes no difference whether a device rounds them.
Matrix exactMatrix(Side& s, int64_t rows, int64_t cols, Dtype dtype) {
  return s.matrix(rows, cols, dtype, s.read(s.random(rows, cols, kBf16)));
}

std::string tune(Side& s, const std::vector<ProductShape>& shapes, const std::string& earlier = "") {
  return s.device().tune(shapes, earlier);
}

/// Every run of rows must give, alone, the bits that it gave in the whole batch.
void expectBatchInvariant(Side& s, const ProductShape& shape) {
  const int64_t rows = onRealGpu() ? 5000 : 300;
  const Floats x = s.numbers(rows * shape.inputs);
  const PackedWeight weight = s.weight(shape.outputs, shape.inputs, shape.weightDtype);
  const auto forward = [&](int64_t first, int64_t count) {
    const Floats part(x.begin() + first * shape.inputs, x.begin() + (first + count) * shape.inputs);
    const Matrix out = s.poisoned(count, shape.outputs, shape.outDtype);
    s.launch(kernel::Linear{s.matrix(count, shape.inputs, shape.weightDtype, part), weight, {}, out});
    return s.read(out);
  };
  const Floats whole = forward(0, rows);
  for (int64_t count : {1, 2, 17, 65, 130, 257, 700, 2049}) {
    if (count >= rows) break;
    const int64_t first = count * 7 % (rows - count);
    const auto expected = std::span(whole).subspan(first * shape.outputs, count * shape.outputs);
    EXPECT_TRUE(close(forward(first, count), expected, 0))
        << count << " rows, " << shape.outputs << " outputs";
  }
}

class ScopedSetting {
 public:
  explicit ScopedSetting(const char* value) { setenv("ESPALIER_CUDA_MATMUL", value, 1); }
  ~ScopedSetting() { unsetenv("ESPALIER_CUDA_MATMUL"); }
};

const ProductShape kLayer{onRealGpu() ? 1024 : 136, onRealGpu() ? 1024 : 72, kBf16, kBf16};
const ProductShape kHead{onRealGpu() ? 2056 : 24, onRealGpu() ? 250 : 45, kBf16, kFloat};

TEST(Matmul, EveryTileMatchesTheReference) {
  for (const cuda::Tile& tile : cuda::allTiles()) {
    // Past a tile's edges, round all of its stages, and into a second band of tiles.
    const Size edges{tile.rows + 3, tile.cols + 8, 72};
    const Size deep{2, 11, tile.sharedBytes / (tile.rows + tile.cols) / 2 + 136};
    const Size tall{tile.rows * 17 + 1, tile.cols + 1, 8};
    for (const Size& size : {edges, deep, tall}) {
      const Dtype dtype = size.inputs == edges.inputs ? kBf16 : kFloat;
      const auto body = [&](Side& s) { return std::vector<Floats>{withTile(s, tile, size, dtype)}; };
      EXPECT_TRUE(matchesReference(toleranceOf(dtype), body))
          << size << " in " << tile.rows << "x" << tile.cols;
    }
  }
}

TEST(Matmul, EveryTileGivesTheSameBits) {
  const Size size = onRealGpu() ? Size{531, 1000, 3080} : Size{19, 40, 200};
  Floats first;
  for (const cuda::Tile& tile : cuda::allTiles()) {
    Side s = cudaSide();
    const Floats out = withTile(s, tile, size, kFloat);
    if (first.empty()) first = out;
    EXPECT_TRUE(close(out, first, 0)) << tile.rows << "x" << tile.cols;
  }
}

TEST(Matmul, ForwardMatchesTheReference) {
  struct Dtypes {
    Dtype x, weight, out;
  };
  for (const Size& size : awkwardSizes()) {
    for (const Dtypes& dtypes :
         {Dtypes{kBf16, kBf16, kBf16}, Dtypes{kFloat, kBf16, kFloat}, Dtypes{kFloat, kFloat, kFloat}}) {
      const auto body = [&](Side& s) {
        const Matrix x = exactMatrix(s, size.rows, size.inputs, dtypes.x);
        const PackedWeight weight = s.weight(size.outputs, size.inputs, dtypes.weight);
        std::vector<Floats> results;
        for (const Matrix& bias : {Matrix{}, s.random(1, size.outputs)}) {
          const Matrix out = s.poisoned(size.rows, size.outputs, dtypes.out);
          s.launch(kernel::Linear{x, weight, bias, out});
          results.push_back(s.read(out));
        }
        return results;
      };
      EXPECT_TRUE(matchesReference(toleranceOf(dtypes.out), body)) << size;
    }
  }
}

TEST(Matmul, TunedForwardMatchesTheReference) {
  for (const ProductShape& shape : {kLayer, kHead}) {
    const auto body = [&](Side& s) {
      tune(s, {shape});
      // Too many rows for our own kernel to take them over. The reference checks some at the start.
      const int64_t checked = 70;
      const int64_t rows = s.isCuda() ? (onRealGpu() ? 4000 : 1500) : checked;
      const PackedWeight weight = s.weight(shape.outputs, shape.inputs, kBf16);
      const Matrix bias = s.random(1, shape.outputs);
      Floats x = s.numbers(checked * shape.inputs);
      x.resize(rows * shape.inputs, 1);
      std::vector<Floats> results;
      for (const Matrix& added : {Matrix{}, bias}) {
        const Matrix out = s.poisoned(rows, shape.outputs, shape.outDtype);
        s.launch(kernel::Linear{s.matrix(rows, shape.inputs, kBf16, x), weight, added, out});
        results.push_back(s.read(Matrix{out.data, checked, out.cols, out.dtype}));
      }
      return results;
    };
    EXPECT_TRUE(matchesReference(toleranceOf(shape.outDtype), body)) << shape.outputs;
  }
}

TEST(Matmul, BackwardMatchesTheReference) {
  struct Variant {
    Dtype weight, factors, dX;
    bool accumulate;
  };
  std::vector<Size> sizes = awkwardSizes();
  // The bias's gradient takes three levels of sums.
  sizes.push_back({1030, 8, 3});
  for (const Size& size : sizes) {
    for (const Variant& v : {Variant{kBf16, kBf16, kBf16, false}, Variant{kBf16, kBf16, kBf16, true},
                             Variant{kBf16, kFloat, kFloat, false}, Variant{kBf16, kBf16, kFloat, true},
                             Variant{kFloat, kFloat, kFloat, false}, Variant{kFloat, kFloat, kFloat, true}}) {
      const auto backward = [&](Side& s) {
        const Output dX = s.output(size.rows, size.inputs, v.dX, v.accumulate);
        const Matrix dWeight = s.random(size.outputs, size.inputs);
        const Matrix dBias = s.random(1, size.outputs);
        s.launch(kernel::LinearBackward{
            exactMatrix(s, size.rows, size.inputs, v.factors), s.weight(size.outputs, size.inputs, v.weight),
            exactMatrix(s, size.rows, size.outputs, v.factors), dX, dWeight, dBias});
        return std::vector{s.read(dX), s.read(dWeight), s.read(dBias)};
      };
      Side cuda = cudaSide();
      Side reference = Side::reference();
      const std::vector<Floats> actual = backward(cuda);
      const std::vector<Floats> expected = backward(reference);
      EXPECT_TRUE(close(actual[0], expected[0], toleranceOf(v.dX))) << "dX, " << size;
      // Tensor cores truncate, so error grows with the rows that are summed.
      EXPECT_TRUE(close(actual[1], expected[1], 5e-5)) << "dWeight, " << size;
      EXPECT_TRUE(close(actual[2], expected[2], 1e-5)) << "dBias, " << size;
    }
  }
}

TEST(Matmul, BackwardSkipsGradientsThatAreNotWanted) {
  for (Dtype dtype : {kBf16, kFloat}) {
    EXPECT_TRUE(matchesReference(1e-5, [&](Side& s) {
      const Matrix x = s.random(9, 13, dtype);
      const PackedWeight weight = s.weight(21, 13, dtype);
      const Matrix dOut = s.random(9, 21, dtype);
      const Output dX = s.output(9, 13, kFloat, false);
      const Matrix dWeight = s.random(21, 13);
      s.launch(kernel::LinearBackward{x, weight, dOut, dX, {}, {}});
      s.launch(kernel::LinearBackward{x, weight, dOut, {}, dWeight, {}});
      return std::vector{s.read(dX), s.read(dWeight)};
    }));
  }
}

TEST(Matmul, BackwardIsRepeatable) {
  // A small weight and many rows is what a library would split among blocks.
  const Size size{onRealGpu() ? 30001 : 200, 64, 128};
  const auto backward = [&] {
    Side s = cudaSide();
    const Output dX = s.output(size.rows, size.inputs, kFloat, true);
    const Matrix dWeight = s.random(size.outputs, size.inputs);
    const Matrix dBias = s.random(1, size.outputs);
    s.launch(kernel::LinearBackward{s.random(size.rows, size.inputs, kBf16),
                                    s.weight(size.outputs, size.inputs, kBf16),
                                    s.random(size.rows, size.outputs, kBf16), dX, dWeight, dBias});
    return std::vector{s.read(dX), s.read(dWeight), s.read(dBias)};
  };
  EXPECT_TRUE(backward() == backward());
}

TEST(Matmul, ARowDoesNotDependOnItsBatch) {
  Side s = cudaSide();
  for (const ProductShape& shape : {kLayer, kHead, ProductShape{19, 13, kFloat, kFloat}}) {
    expectBatchInvariant(s, shape);
  }
}

TEST(Matmul, ARowDoesNotDependOnItsBatchOnceTuned) {
  Side s = cudaSide();
  tune(s, {kLayer, kHead});
  for (const ProductShape& shape : {kLayer, kHead}) expectBatchInvariant(s, shape);
}

TEST(Matmul, TuningDescribesItsChoicesAndRepeatsThem) {
  Side s = cudaSide();
  const std::vector<ProductShape> shapes{kHead, {19, 16, kBf16, kBf16}, {8, 8, kFloat, kFloat}};
  const std::string description = tune(s, shapes);
  EXPECT_TRUE(description.starts_with(cuda::findGpu().name + ", cuBLASLt ")) << description;
  EXPECT_TRUE(description.ends_with("; 19x16: own")) << description;
  for (const std::string& earlier : {std::string(), description, std::string("; \0: own\n%s", 11)}) {
    EXPECT_EQ(tune(s, shapes, earlier), description);
  }
}

TEST(Matmul, ARunThatBeganOnOurOwnKernelStaysOnIt) {
  Side s = cudaSide();
  std::string earlier;
  {
    const ScopedSetting setting("own");
    earlier = tune(s, {kHead});
  }
  EXPECT_TRUE(earlier.ends_with(" to float32: own")) << earlier;
  EXPECT_EQ(tune(s, {kHead}, earlier), earlier);
}

TEST(Matmul, AnUnknownSettingIsRefused) {
  Side s = cudaSide();
  const ScopedSetting setting("fast");
  EXPECT_THROW(tune(s, {kHead}), std::invalid_argument);
}

#ifdef ESPALIER_EMULATED
using emulator::Summation;

class MatmulPinning : public testing::Test {
 protected:
  ~MatmulPinning() override { emulator::settings().summation = Summation::likeMma; }

  bool usesLibrary(int64_t rows) {
    const int64_t before = emulator::counts().libraryMatmuls;
    const PackedWeight weight = s.weight(kLayer.outputs, kLayer.inputs, kBf16);
    const Matrix out = s.poisoned(rows, kLayer.outputs, kBf16);
    s.launch(kernel::Linear{s.random(rows, kLayer.inputs, kBf16), weight, {}, out});
    s.device().synchronize();
    return emulator::counts().libraryMatmuls > before;
  }

  Side s = cudaSide();
};

TEST_F(MatmulPinning, AnAlgorithmWithOurBitsTakesOnlyLargeBatches) {
  EXPECT_TRUE(tune(s, {kLayer}).ends_with(" = own"));
  EXPECT_FALSE(usesLibrary(1));
  EXPECT_TRUE(usesLibrary(1000));
}

TEST_F(MatmulPinning, AnAlgorithmWithOtherBitsTakesEveryBatch) {
  emulator::settings().summation = Summation::otherFixedOrder;
  const std::string description = tune(s, {kLayer, kHead});
  EXPECT_EQ(description.find("own"), std::string::npos) << description;
  EXPECT_TRUE(usesLibrary(1));
  expectBatchInvariant(s, kHead);
}

TEST_F(MatmulPinning, AnAlgorithmThatDependsOnTheBatchIsDroppedEvenIfItWasStored) {
  const std::string earlier = tune(s, {kLayer, kHead});
  for (Summation summation : {Summation::byRowCount, Summation::byRowPlace}) {
    emulator::settings().summation = summation;
    const std::string description = tune(s, {kLayer, kHead}, earlier);
    EXPECT_EQ(description.find("algo"), std::string::npos) << description;
  }
  EXPECT_FALSE(usesLibrary(1000));
}

TEST_F(MatmulPinning, AStoredAlgorithmIsKeptThoughAnotherRanksHigher) {
  const std::string best = tune(s, {kLayer});
  const std::string first = "algo 4 tile 20";
  ASSERT_NE(best.find(first), std::string::npos) << best;
  const std::string earlier = std::string(best).replace(best.find(first), first.size(), "algo 3 tile 15");
  EXPECT_EQ(tune(s, {kLayer}, earlier), earlier);
}
#endif

/// The microseconds of one call, when `calls` of them are replayed as a graph.
double microsecondsOf(const Direct& direct, int calls, const std::function<void(int)>& launch) {
  cuda::Graphs graphs(direct.context.stream);
  const auto pass = [&] {
    graphs.run({}, [&] {
      for (int call = 0; call < calls; call++) launch(call);
    });
  };
  for (int i = 0; i < 3; i++) pass();
  direct.finish();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 3; i++) pass();
  direct.finish();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / 3 /
         calls;
}

TEST(Matmul, DISABLED_TimeMatmuls) {
  if (!onRealGpu()) GTEST_SKIP() << "It needs a real GPU.";
  const std::vector<ProductShape> shapes{{1024, 1024, kBf16, kBf16}, {2048, 1024, kBf16, kBf16},
                                         {3072, 1024, kBf16, kBf16}, {1024, 2048, kBf16, kBf16},
                                         {1024, 3072, kBf16, kBf16}, {151936, 1024, kBf16, kFloat}};
  Side s = cudaSide();
  const auto start = std::chrono::steady_clock::now();
  const std::string description = tune(s, shapes);
  const std::chrono::duration<double> tuning = std::chrono::steady_clock::now() - start;
  std::printf("tuned in %.2f s: %s\n", tuning.count(), description.c_str());

  const int64_t headRows = s.device().headRows(151936);
  const Matrix weights = s.random(151936, 1024, kBf16, 0.03f);
  const Matrix x = s.random(16384, 3072, kBf16);
  const Matrix dOut = s.random(headRows, 151936, kBf16);
  const Matrix out = s.zeros(headRows, 151936);
  const Direct direct(s.device());
  cuda::Lt lt(direct.context);
  s.device().synchronize();

  std::printf("microseconds (* chosen); unpinned is cuBLASLt's own pick; TFLOP/s of * and of pinned\n%17s",
              "");
  for (const cuda::Tile& tile : cuda::allTiles())
    std::printf(" %dx%d/%d", tile.rows, tile.cols, tile.threads);
  std::printf(" | pinned unpinned | TFLOP/s\n");
  for (const ProductShape& shape : shapes) {
    const int64_t copies = weights.size() / (shape.outputs * shape.inputs);
    const int64_t mostRows = copies == 1 ? headRows : 16384;
    const auto productOf = [&](int64_t rows, int call) {
      const cuda::Operand all{weights.data.raw, copies * shape.outputs, shape.inputs, shape.inputs, kBf16};
      return cuda::forwardProduct({x.data.raw, rows, shape.inputs, shape.inputs, kBf16},
                                  all.slice(call % copies * shape.outputs, shape.outputs),
                                  {out.data.raw, rows, shape.outputs, shape.outputs, shape.outDtype});
    };
    const auto teraflops = [&](int64_t rows, double us) {
      return 2e-6 * rows * shape.outputs * shape.inputs / us;
    };
    const cuda::Algorithm pinned = lt.unsplitAlgorithms(productOf(16384, 0)).at(0);
    for (int64_t rows : std::vector<int64_t>{1, 16, 64, 128, 256, 512, 1024, mostRows}) {
      // Enough different weights that none is still in L2 when its turn comes again.
      const int calls = copies == 1 || rows > 1024 ? 2 : 64;
      std::printf("%6ldx%ld %5ld", shape.outputs, shape.inputs, rows);
      double own = 0;
      for (const cuda::Tile& tile : cuda::allTiles()) {
        const double us = microsecondsOf(direct, calls, [&](int call) {
          cuda::multiplyTiled(direct.context, tile, productOf(rows, call), nullptr);
        });
        const bool chosen = &tile == &cuda::fastestTile(direct.context.gpu, rows, shape.outputs);
        if (chosen) own = us;
        std::printf(" %.*f%s", us < 100, us, chosen ? "*" : "");
      }
      const double fixed = microsecondsOf(
          direct, calls, [&](int call) { EXPECT_TRUE(lt.tryMultiply(productOf(rows, call), pinned)); });
      const double free =
          microsecondsOf(direct, calls, [&](int call) { lt.multiply(productOf(rows, call)); });
      std::printf(" | %.1f %.1f | %.0f %.0f\n", fixed, free, teraflops(rows, own), teraflops(rows, fixed));
    }

    const Matrix input{x.data, mostRows, shape.inputs, kBf16};
    const Matrix gradient{dOut.data, mostRows, shape.outputs, kBf16};
    const PackedWeight weight{asBytes(weights.data), shape.outputs, shape.inputs, kBf16};
    const auto backward = [&](const Output& dX, const Matrix& dWeight, const Matrix& dBias) {
      const kernel::LinearBackward k{input, weight, gradient, dX, dWeight, dBias};
      return 1e6 * timeOf(s.device(), [&] { s.launch(k); });
    };
    const double dX = backward({{out.data, mostRows, shape.inputs, shape.outDtype}, false}, {}, {});
    const double dWeight = backward({}, {out.data, shape.outputs, shape.inputs}, {});
    std::printf("  backward: dX %.0f us %.0f TFLOP/s, dWeight %.0f us %.0f TFLOP/s, dBias %.0f us\n", dX,
                teraflops(mostRows, dX), dWeight, teraflops(mostRows, dWeight),
                backward({}, {}, {out.data, 1, shape.outputs}));
  }
}

}  // namespace

}  // namespace espalier::test
