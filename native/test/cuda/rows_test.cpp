// The bandwidth-bound kernels: rows, pointwise, norm, rope and optimizer.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "engine/moment_code.h"
#include "test/cuda/support.h"

namespace espalier::test {

namespace {

using moment_code::Order;
using Results = std::vector<Floats>;

constexpr Dtype kHalf = Dtype::bfloat16;

struct RowShape {
  int64_t rows;
  int64_t cols;
};

/// The dtypes of a kernel's first input, its other inputs and its output, and whether it adds to that.
struct Mix {
  Dtype first;
  Dtype other;
  Dtype out;
  bool accumulate;
};

/// Any two of the fields take all four pairs of values.
constexpr Mix kMixes[] = {{kFloat, kFloat, kFloat, false},
                          {kHalf, kHalf, kHalf, false},
                          {kFloat, kHalf, kFloat, true},
                          {kHalf, kFloat, kFloat, true},
                          {kFloat, kFloat, kHalf, true}};

/// Compares `body(side, rows, cols, mix)` in each mix. The large shapes need a real GPU.
template <class Body>
void expectMatches(std::vector<RowShape> shapes, const std::vector<RowShape>& large, const Body& body) {
  if (onRealGpu()) shapes.insert(shapes.end(), large.begin(), large.end());
  for (const RowShape& shape : shapes) {
    for (const Mix& mix : kMixes) {
      EXPECT_TRUE(matchesReference(toleranceOf(mix.out),
                                   [&](Side& s) { return body(s, shape.rows, shape.cols, mix); }))
          << shape.rows << " x " << shape.cols << ", mix " << &mix - kMixes;
    }
  }
}

const std::vector<RowShape> kShapes = {{1, 1}, {7, 43}, {9, 8}, {11, 264}};
const std::vector<RowShape> kLargeShapes = {{301, 3072}};

/// With its padding as zeros, which the reference does not store.
Floats readPacked(Side& s, const PackedWeight& weight) {
  const DevicePointer<float> data{reinterpret_cast<float*>(weight.data.raw)};
  const int64_t stride = roundUp(weight.inputs, 8);
  if (s.isCuda()) return s.read({data, weight.outputs, stride, weight.dtype});
  Floats padded(weight.outputs * stride);
  for (int64_t row = 0; row < weight.outputs; row++) {
    std::copy_n(data.raw + row * weight.inputs, weight.inputs, &padded[row * stride]);
  }
  return padded;
}

TEST(CudaRows, PackingAndRoundingAreExactAndPaddingIsZero) {
  for (const RowShape& shape : kShapes) {
    for (Dtype dtype : {kFloat, kHalf}) {
      EXPECT_TRUE(matchesReference(0, [&](Side& s) {
        const Matrix source = s.random(shape.rows, shape.cols);
        const Matrix rounded = s.poisoned(shape.rows, shape.cols);
        s.launch(kernel::Round{source, rounded, dtype});
        return Results{s.read(rounded), readPacked(s, s.pack(source, dtype))};
      }));
    }
  }
}

TEST(CudaRows, LookupsMatchTheReference) {
  expectMatches(kShapes, kLargeShapes, [](Side& s, int64_t rows, int64_t cols, Mix mix) {
    const Matrix embedded = s.poisoned(rows, cols, mix.out);
    const Matrix gathered = s.poisoned(rows, cols, mix.out);
    s.launch(kernel::Embed{s.weight(13, cols, mix.first), s.ids(rows, 13), embedded});
    s.launch(kernel::GatherRows{s.random(5, cols, mix.first), s.ids(rows, 5), gathered});
    return Results{s.read(embedded), s.read(gathered)};
  });
}

TEST(CudaRows, CopyingColumnsLeavesTheOthersAlone) {
  for (const auto& starts : {std::pair{8, 16}, {3, 16}, {8, 5}}) {
    expectMatches(kShapes, {}, [&](Side& s, int64_t rows, int64_t cols, Mix mix) {
      const Output target{s.random(rows, cols + 24, mix.out), mix.accumulate};
      s.launch(kernel::CopyColumns{s.random(rows, cols + 8, mix.first), starts.first, target, starts.second,
                                   cols});
      return Results{s.read(target)};
    });
  }
}

TEST(CudaRows, ScatteringAddsRowsWhoseIdsRepeat) {
  expectMatches(kShapes, {{9000, 264}}, [](Side& s, int64_t rows, int64_t cols, Mix mix) {
    const auto limit = static_cast<int32_t>(rows < 100 ? 6 : 20'000);
    const Matrix target = s.random(limit, cols, mix.out);
    s.launch(kernel::ScatterAddRows{s.random(rows, cols, mix.first), s.ids(rows, limit), target});
    return Results{s.read(target)};
  });
}

TEST(CudaRows, ScatteringLosesNoRowOfALongRun) {
  // Runs end on each side of a segment's edge, and the last case spans two batches. Whole numbers sum
  // exactly.
  const std::vector<int> shortRuns = {1, 65, 63, 0, 129, 64, 128, 3};
  for (const auto& [lengths, cols] : {std::pair{shortRuns, 3}, {shortRuns, 264}, {{70, 4000, 200}, 8}}) {
    std::vector<int32_t> ids;
    for (int32_t id = 0; id < std::ssize(lengths); id++) ids.insert(ids.end(), lengths[id], id);
    std::shuffle(ids.begin(), ids.end(), std::mt19937(1));
    const int64_t width = cols;
    EXPECT_TRUE(matchesReference(0, [&](Side& s) {
      Floats values = s.numbers(std::ssize(ids) * width, 20);
      for (float& value : values) value = std::round(value);
      const Matrix target = s.zeros(9, width);
      s.launch(kernel::ScatterAddRows{s.matrix(std::ssize(ids), width, kHalf, values), s.array(ids), target});
      return Results{s.read(target)};
    }));
  }
}

TEST(CudaPointwise, AddMatchesTheReference) {
  expectMatches(kShapes, kLargeShapes, [](Side& s, int64_t rows, int64_t cols, Mix mix) {
    const Matrix out = s.poisoned(rows, cols, mix.out);
    s.launch(kernel::Add{s.random(rows, cols, mix.first), s.random(rows, cols, mix.other), out});
    return Results{s.read(out)};
  });
}

TEST(CudaPointwise, ActivationsAndTheirGradientsMatchTheReference) {
  for (ActivationFunction function : {ActivationFunction::silu, ActivationFunction::geluTanh}) {
    for (bool gated : {false, true}) {
      expectMatches({{7, 43}, {11, 264}}, {{65, 3072}}, [&](Side& s, int64_t rows, int64_t cols, Mix mix) {
        // The widest inputs overflow the exponential.
        const Matrix x = s.random(rows, cols, mix.first, mix.accumulate ? 2 : 60);
        const Matrix up = gated ? s.random(rows, cols, mix.other) : Matrix{};
        const Matrix out = s.poisoned(rows, cols, mix.out);
        const Output dX = s.output(rows, cols, mix.out, mix.accumulate);
        const Output dUp = gated ? s.output(rows, cols, mix.out, !mix.accumulate) : Output{};
        s.launch(kernel::Activation{function, x, up, out});
        s.launch(kernel::ActivationBackward{function, x, up, s.random(rows, cols, mix.other), dX, dUp});
        return Results{s.read(out), s.read(dX), s.read(gated ? dUp : dX)};
      });
    }
  }
}

TEST(CudaPointwise, ClampedSwigluAndItsGradientsMatchTheReference) {
  expectMatches({{7, 43}, {11, 264}}, {{65, 3072}}, [&](Side& s, int64_t rows, int64_t cols, Mix mix) {
    // Some BF16 inputs are exactly at the limit.
    const Matrix x = s.random(rows, cols, mix.first, mix.accumulate ? 6 : 60);
    const Matrix up = s.random(rows, cols, mix.other, 6);
    const Matrix out = s.poisoned(rows, cols, mix.out);
    const Output dX = s.output(rows, cols, mix.out, mix.accumulate);
    const Output dUp = s.output(rows, cols, mix.out, !mix.accumulate);
    s.launch(kernel::ClampedSwiglu{x, up, 1.702f, 7, out});
    s.launch(kernel::ClampedSwigluBackward{x, up, 1.702f, 7, s.random(rows, cols, mix.other), dX, dUp});
    return Results{s.read(out), s.read(dX), s.read(dUp)};
  });
}

/// Teams of a lane, part of a warp, three warps and the most, with several rows each, then rows for whole
/// blocks.
const std::vector<RowShape> kNormShapes = {{3, 8},    {270, 128}, {5, 72},  {19, 1032},
                                           {5, 8192}, {70, 43},   {2, 8200}};

Matrix offCentre(Side& s, int64_t rows, int64_t cols, Dtype dtype) {
  Floats values = s.numbers(rows * cols);
  for (float& value : values) value += 3;
  return s.matrix(rows, cols, dtype, values);
}

TEST(CudaNorm, MatchesTheReference) {
  for (bool centred : {false, true}) {
    expectMatches(kNormShapes, {{600, 1024}}, [&](Side& s, int64_t rows, int64_t cols, Mix mix) {
      const Matrix out = s.poisoned(rows, cols, mix.out);
      const Matrix bias = mix.accumulate ? s.random(1, cols) : Matrix{};
      s.launch(
          kernel::Norm{offCentre(s, rows, cols, mix.first), s.random(1, cols), bias, 0.01f, centred, out});
      return Results{s.read(out)};
    });
  }
}

TEST(CudaNorm, GradientsMatchTheReference) {
  for (bool centred : {false, true}) {
    expectMatches(kNormShapes, {{1100, 1024}, {9000, 128}},
                  [&](Side& s, int64_t rows, int64_t cols, Mix mix) {
                    const Output dX = s.output(rows, cols, mix.out, mix.accumulate);
                    const Matrix dGain = s.random(1, cols);
                    const Matrix dBias = s.random(1, cols);
                    s.launch(kernel::NormBackward{offCentre(s, rows, cols, mix.first), s.random(1, cols),
                                                  0.01f, centred, s.random(rows, cols, mix.other), dX, dGain,
                                                  mix.other == kFloat ? dBias : Matrix{}});
                    return Results{s.read(dX), s.read(dGain), s.read(dBias)};
                  });
  }
}

TEST(CudaNorm, MissingRowsDoNotSpoilGradientsWhenEpsilonIsZero) {
  EXPECT_TRUE(matchesReference(toleranceOf(kFloat), [](Side& s) {
    const Matrix dGain = s.zeros(1, 72);
    s.launch(kernel::NormBackward{s.random(3, 72),
                                  s.random(1, 72),
                                  0,
                                  false,
                                  s.random(3, 72),
                                  s.output(3, 72, kFloat, false),
                                  dGain,
                                  {}});
    return Results{s.read(dGain)};
  }));
}

TEST(CudaRows, ARowGivesTheSameBitsAloneAsInABatch) {
  Side s = cudaSide();
  constexpr int64_t kRows = 8;
  for (int64_t cols : {43, 128, 1032}) {
    const Matrix gain = s.random(1, cols);
    const Floats values = s.numbers(kRows * cols);
    const auto lastRowOf = [&](int64_t rows) {
      const Matrix x = s.matrix(rows, cols, kFloat, Floats(values.end() - rows * cols, values.end()));
      const Matrix normal = s.poisoned(rows, cols);
      const Matrix out = s.poisoned(rows, cols);
      s.launch(kernel::Norm{x, gain, gain, 1e-6f, true, normal});
      s.launch(kernel::Activation{ActivationFunction::geluTanh, normal, x, out});
      return s.read(out.data + (rows - 1) * cols, cols);
    };
    EXPECT_EQ(lastRowOf(1), lastRowOf(kRows)) << cols;
  }
}

TEST(CudaRope, AnglesStayAccurateAtLatePositions) {
  for (int64_t half : {3, 64}) {
    EXPECT_TRUE(matchesReference(1e-6, [&](Side& s) {
      const std::vector<int32_t> positions = {0, 1, 77, 2047, 32'768, 131'071, 1'048'577, 20'000'001};
      Floats frequencies;
      for (int64_t i = 0; i < half; i++) frequencies.push_back(std::pow(1e6f, -1.0f * i / half));
      const Matrix out = s.poisoned(std::ssize(positions), 2 * half);
      s.launch(kernel::RopeAngles{s.array(positions), s.array(frequencies), 1.25f, out});
      return Results{s.read(out)};
    }));
  }
}

TEST(CudaRope, RotatesEachHeadEitherWay) {
  for (bool inverse : {false, true}) {
    const std::vector<RowShape> heads = {{3, 2}, {5, 24}, {4, 48}, {5, 128}};
    expectMatches(heads, {{700, 128}}, [&](Side& s, int64_t rows, int64_t headSize, Mix mix) {
      const Output out = s.output(rows, 5 * headSize, mix.out, mix.accumulate);
      s.launch(kernel::Rope{s.random(rows, out.cols, mix.first), s.random(rows, headSize, mix.other), inverse,
                            out});
      return Results{s.read(out)};
    });
  }
}

TEST(CudaOptimizer, SumsSquaresInDoubles) {
  for (int64_t size : {1, 128, 20'001, onRealGpu() ? 9'000'000 : 200'000}) {
    const auto sumOn = [&](Side s) {
      const DevicePointer<double> out = s.array(std::vector<double>{NAN});
      s.launch(kernel::SumSquares{s.random(1, size, kFloat, 1e25f), out});
      return s.read(out, 1)[0];
    };
    EXPECT_NEAR(sumOn(cudaSide()) / sumOn(Side::reference()), 1, 1e-10) << size;
  }
}

kernel::AdamW stepOf(Side& s, const RowShape& shape, bool coded) {
  const int64_t size = shape.rows * shape.cols;
  const auto moment = [&](Order order) -> kernel::AdamW::Moment {
    Floats values = s.numbers(size);
    if (order == Order::second) std::ranges::for_each(values, [](float& value) { value *= value; });
    if (!coded) return {.values = s.array(values)};
    std::vector<uint8_t> codes(size);
    Floats scales(shape.rows * moment_code::blocksPerRow(shape.cols));
    moment_code::encodeRows(order, values, shape.cols, std::nullopt, codes.data(), scales.data());
    return {.codes = s.array(codes), .scales = s.array(scales)};
  };
  return {.weight = s.random(shape.rows, shape.cols),
          .gradient = s.random(shape.rows, shape.cols),
          .firstMoment = moment(Order::first),
          .secondMoment = moment(Order::second),
          .packed = {},
          .noiseKey = 0xfffffff0,
          .gradientScale = 0.5f,
          .firstRate = 0.1f,
          .secondRate = 0.05f,
          .epsilon = 0.01f,
          .decay = 0.9f,
          .stepSize = 0.1f,
          .secondCorrection = 1.5f};
}

TEST(CudaOptimizer, AdamWMatchesTheReference) {
  for (const RowShape& shape : kShapes) {
    EXPECT_TRUE(matchesReference(toleranceOf(kFloat), [&](Side& s) {
      const kernel::AdamW k = stepOf(s, shape, false);
      s.launch(k);
      return Results{s.read(k.weight), s.read(k.gradient), s.read(k.firstMoment.values, k.weight.size()),
                     s.read(k.secondMoment.values, k.weight.size())};
    }));
  }
}

TEST(CudaOptimizer, CodedMomentsGetTheReferencesCodes) {
  for (const RowShape& shape : {RowShape{7, 43}, RowShape{3, 515}, RowShape{11, 264}, RowShape{2, 512}}) {
    const auto step = [&](Side& s) {
      const kernel::AdamW k = stepOf(s, shape, true);
      s.launch(k);
      return k;
    };
    EXPECT_TRUE(matchesReference(toleranceOf(kFloat), [&](Side& s) {
      const kernel::AdamW k = step(s);
      return Results{s.read(k.weight), s.read(k.gradient)};
    }));
    EXPECT_TRUE(matchesReference(0, [&](Side& s) {
      const kernel::AdamW k = step(s);
      Results results;
      for (const kernel::AdamW::Moment& moment : {k.firstMoment, k.secondMoment}) {
        const std::vector<uint8_t> codes = s.read(moment.codes, k.weight.size());
        results.emplace_back(codes.begin(), codes.end());
        results.push_back(s.read(moment.scales, shape.rows * moment_code::blocksPerRow(shape.cols)));
      }
      return results;
    }));
  }
}

TEST(CudaOptimizer, AdamWLeavesThePackedCopyAsPackingWould) {
  Side s = cudaSide();
  for (const RowShape& shape : kShapes) {
    for (const Mix& mix : kMixes) {
      kernel::AdamW k = stepOf(s, shape, mix.accumulate);
      k.packed = s.weight(shape.rows, shape.cols, mix.out);
      s.launch(k);
      EXPECT_EQ(readPacked(s, k.packed), readPacked(s, s.pack(k.weight, mix.out)));
    }
  }
}

TEST(CudaRows, DISABLED_Speed) {
  constexpr int64_t kRows = 16'384;
  constexpr int32_t kVocabulary = 151'936;
  Side s = cudaSide();
  const auto report = [&](const char* name, const Kernel& kernel, int64_t bytes) {
    const double seconds = timeOf(s.device(), [&] { s.launch(kernel); });
    std::printf("%-28s %8.1f us %6.0f GB/s\n", name, seconds * 1e6, bytes / seconds / 1e9);
  };
  const auto floats = [&] { return s.random(kRows, 1024); };
  const auto halves = [&](int64_t cols) { return s.random(kRows, cols, kHalf); };
  const Matrix x = floats(), y = floats(), h = halves(1024), gain = s.random(1, 1024);
  report("add", kernel::Add{x, h, y}, x.size() * 10);
  report("copy to BF16", kernel::CopyColumns{x, 0, {h}, 0, 1024}, x.size() * 6);
  report("copy to float32", kernel::CopyColumns{x, 0, {y}, 0, 1024}, x.size() * 8);
  report("norm", kernel::Norm{x, gain, {}, 1e-6f, false, h}, x.size() * 6);
  report("norm backward", kernel::NormBackward{x, gain, 1e-6f, false, h, {y, true}, s.zeros(1, 1024), {}},
         x.size() * 14);

  const Matrix q = halves(2048), r = halves(2048), headGain = s.random(1, 128);
  report("head norm", kernel::Norm{q.withCols(128), headGain, {}, 1e-6f, false, r.withCols(128)},
         q.size() * 4);
  report("head norm backward",
         kernel::NormBackward{q.withCols(128),
                              headGain,
                              1e-6f,
                              false,
                              r.withCols(128),
                              {halves(2048).withCols(128)},
                              s.zeros(1, 128),
                              {}},
         q.size() * 6);
  report("rope", kernel::Rope{q, s.random(kRows, 128), false, {r}}, q.size() * 4);

  const Matrix a = halves(3072), b = halves(3072), c = halves(3072);
  report("activation", kernel::Activation{ActivationFunction::silu, a, b, c}, a.size() * 6);
  report("activation backward",
         kernel::ActivationBackward{ActivationFunction::silu, a, b, c, {halves(3072)}, {halves(3072)}},
         a.size() * 10);

  const Matrix table = s.random(kVocabulary, 1024);
  report("scatter", kernel::ScatterAddRows{x, s.ids(kRows, kVocabulary), table}, x.size() * 12);
  report("scatter to one row", kernel::ScatterAddRows{x, s.ids(kRows, 1), table}, x.size() * 4);
  report("sum of squares", kernel::SumSquares{table, s.allocate<double>(1)}, table.size() * 4);
  for (bool coded : {false, true}) {
    kernel::AdamW k = stepOf(s, {kRows, 1024}, coded);
    k.packed = s.pack(k.weight, kHalf);
    report(coded ? "AdamW, 8 bits" : "AdamW", k, k.weight.size() * (coded ? 22 : 34));
  }
}

}  // namespace

}  // namespace espalier::test
