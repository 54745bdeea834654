// The kernels and the arithmetic that ranks need. test/slow/ranks.test.ts runs whole models on real ones.
#include "engine/shard.h"
#include "test/devices.h"
#include "test/side.h"

namespace espalier::test {

namespace {

class RankKernels : public OnEachDevice {};

TEST_P(RankKernels, RowsAreSummedInOrderWhateverTheirWidth) {
  for (const auto& [rows, cols] : {std::pair{1, 7}, {2, 16}, {3, 1}, {5, 2049}, {9, 4104}}) {
    const int64_t height = rows;
    const int64_t width = cols;
    // Float32 sums that are taken in one order agree to the bit.
    EXPECT_TRUE(matchesReference(device(2), 0, [&](Side& s) {
      const Matrix out = s.poisoned(1, width);
      s.launch(kernel::SumRows{s.random(height, width, dtype()), out});
      return std::vector<Floats>{s.read(out)};
    }));
  }
}

TEST_P(RankKernels, AShareOfATableGivesZerosForOtherIdsAndTakesNoGradientFromThem) {
  for (const auto& [rows, cols] : {std::pair{1, 5}, {37, 72}, {1500, 8}}) {
    const int64_t count = rows;
    const int64_t width = cols;
    EXPECT_TRUE(matchesReference(device(2), 1e-5, [&](Side& s) {
      const DevicePointer<int32_t> ids = s.ids(count, 12);
      const Matrix out = s.poisoned(count, width);
      const Matrix gradient = s.random(5, width);
      s.launch(kernel::Embed{s.weight(5, width, dtype()), ids, out, 4});
      s.launch(kernel::ScatterAddRows{s.random(count, width), ids, gradient, 4});
      return std::vector{s.read(out), s.read(gradient)};
    }));
  }
}

INSTANTIATE_TEST_SUITE_P(EachDevice, RankKernels, OnEachDevice::all(), OnEachDevice::nameOf);

TEST(Shards, CoverEachRowOnceAndAreNearlyEqual) {
  for (int64_t rows : {1, 3, 64, 192, 576, 4097, 151'936}) {
    for (int64_t ranks : {2, 3, 8, 64}) {
      int64_t next = 0;
      for (int64_t rank = 0; rank < ranks; rank++) {
        const Shard shard({rank, ranks}, {"weight", {rows, 8}}, true, WeightUse::layer);
        EXPECT_EQ(shard.firstRow, next);
        EXPECT_LE(shard.rows, divideUp(rows, ranks) * 9 / 8);
        EXPECT_TRUE(!shard.isPackable || shard.rowsEach % kRowsPackedTogether == 0);
        next += shard.rows;
      }
      EXPECT_EQ(next, rows);
    }
  }
}

}  // namespace

}  // namespace espalier::test
