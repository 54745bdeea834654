// Products with each head's own rows of a weight, with LoRA and NF4.
#include "engine/parameter.h"
#include "test/devices.h"
#include "test/side.h"

namespace espalier::test {

namespace {

struct HeadSizes {
  int64_t rows;
  kernel::HeadRows used;
  /// Each head's share of the weight's rows.
  int64_t share;
  int64_t inputs;
  int64_t rank;

  int64_t width(bool ofRows) const { return used.heads * (ofRows ? used.count : inputs); }
};

/// The last are DeepSeek-V3's, but for the number of heads.
constexpr HeadSizes kHeadSizes[] = {{1, {1, 0, 1}, 1, 1, 1},
                                    {199, {3, 5, 7}, 13, 19, 3},
                                    {5, {2, 3, 67}, 71, 70, 8},
                                    {3, {2, 128, 128}, 256, 512, 16}};

class HeadLinears : public OnEachDevice {
 protected:
  kernel::HeadWeights weights(Side& s, const HeadSizes& size, bool transposed) const {
    const int64_t outputs = size.used.heads * size.share;
    return {s.weight(outputs, size.inputs, dtype()),
            size.used,
            transposed,
            s.weight(size.rank, size.inputs, dtype()),
            s.weight(outputs, size.rank, dtype()),
            0.4f};
  }

  /// The output, then every gradient.
  std::vector<Floats> bothWays(Side& s, const HeadSizes& size, const kernel::HeadWeights& by,
                               bool accumulate) const {
    const Matrix x = s.random(size.rows, size.width(by.transposed), dtype());
    const Matrix out = s.poisoned(size.rows, size.width(!by.transposed), dtype());
    s.launch(kernel::HeadLinear{x, by, out});
    const kernel::HeadLinearBackward k{x,
                                       by,
                                       s.random(out.rows, out.cols, dtype()),
                                       s.output(x.rows, x.cols, dtype(), accumulate),
                                       s.random(by.weight.outputs, size.inputs),
                                       s.random(size.rank, size.inputs),
                                       s.random(by.weight.outputs, size.rank)};
    s.launch(k);
    return {s.read(out), s.read(k.dX), s.read(k.dWeight), s.read(k.dDown), s.read(k.dUp)};
  }
};

TEST_P(HeadLinears, MatchTheReferenceWithLora) {
  for (const HeadSizes& size : kHeadSizes) {
    for (bool transposed : {false, true}) {
      const auto body = [&](Side& s) { return bothWays(s, size, weights(s, size, transposed), transposed); };
      EXPECT_TRUE(matchesReference(device(3), dtype() == Dtype::float32 ? 1e-5 : 1.5e-2, body))
          << size.inputs << " inputs, transposed " << transposed;
    }
  }
}

TEST_P(HeadLinears, GiveARowTheSameBitsInAnyBatchAndAnUpOfZerosChangesNone) {
  const HeadSizes& size = kHeadSizes[1];
  for (bool transposed : {false, true}) {
    Side s(device(3));
    const int64_t width = size.width(transposed);
    const Floats x = s.numbers(size.rows * width);
    const auto lastRow = [&](int64_t rows, const kernel::HeadWeights& by) {
      const Matrix out = s.poisoned(rows, size.width(!transposed), dtype());
      s.launch(
          kernel::HeadLinear{s.matrix(rows, width, dtype(), {x.end() - rows * width, x.end()}), by, out});
      const Floats all = s.read(out);
      return Floats(all.end() - out.cols, all.end());
    };
    kernel::HeadWeights by = weights(s, size, transposed);
    const Floats alone = lastRow(1, by);
    for (int64_t rows : {2, 17, 199}) EXPECT_EQ(lastRow(rows, by), alone) << rows << " rows";
    by.up = s.pack(s.zeros(by.up.outputs, size.rank), dtype());
    EXPECT_EQ(lastRow(3, by), lastRow(3, {by.weight, by.rows, transposed}));
  }
}

TEST_P(HeadLinears, GiveAQuantizedWeightTheBitsOfItsDecodedNumbers) {
  const HeadSizes size{4, {3, 5, 18}, 25, 128, 2};
  for (bool transposed : {false, true}) {
    const auto results = [&](bool decodes) {
      Side s(device(2));
      kernel::HeadWeights by = weights(s, size, transposed);
      const WeightSpec spec{"weight", {by.weight.outputs, size.inputs}};
      Parameter coded(s.device(), s.ranks(), spec, dtype(), false, WeightUse::layer);
      Parameter decoded(s.device(), s.ranks(), spec, dtype(), false, WeightUse::layer);
      coded.quantize();
      coded.write(WeightPart::value, s.numbers(by.weight.outputs * size.inputs));
      decoded.write(WeightPart::value, coded.read(WeightPart::value));
      by.weight = decodes ? decoded.packed() : coded.packed();
      EXPECT_EQ(by.weight.quantized, !decodes);
      return bothWays(s, size, by, !transposed);
    };
    EXPECT_EQ(results(false), results(true));
  }
}

INSTANTIATE_TEST_SUITE_P(EachDevice, HeadLinears, HeadLinears::all(), HeadLinears::nameOf);

}  // namespace

}  // namespace espalier::test
