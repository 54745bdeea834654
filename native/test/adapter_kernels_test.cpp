// The kernels that training on frozen weights needs: LoRA, NF4, and gradients that are not wanted.
#include <bit>
#include <cmath>

#include "engine/parameter.h"
#include "test/devices.h"
#include "test/side.h"

namespace espalier::test {

namespace {

class AdapterKernels : public OnEachDevice {
 protected:
  /// With BF16, each of a chain of products may round its input.
  double tolerance() const { return dtype() == Dtype::float32 ? 1e-5 : 1.5e-2; }

  Parameter frozen(Side& side, int64_t outputs, int64_t inputs, const Floats& values, bool quantized) const {
    Parameter weight(side.device(), side.ranks(), {"weight", {outputs, inputs}}, dtype(), false,
                     WeightUse::layer);
    if (quantized) weight.quantize();
    weight.write(WeightPart::value, values);
    return weight;
  }
};

struct LoraSizes {
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
  int64_t rank;
};

constexpr LoraSizes kLoraSizes[] = {{1, 33, 17, 1},   {2, 64, 136, 8},   {29, 71, 40, 5},
                                    {70, 72, 64, 16}, {13, 130, 77, 67}, {5, 40, 24, 256}};

/// The same numbers as in test/oracle/nf4.py.
Floats scrambledNumbers(int64_t count) {
  Floats numbers;
  for (uint32_t i = 1; i <= count; i++) {
    const auto hashed = static_cast<float>(i * i * 2654435761u >> 16);
    numbers.push_back((hashed - 32768) / 65536 * static_cast<float>(1 + i / 50 % 7));
  }
  return numbers;
}

uint32_t digestOf(const Floats& numbers) {
  uint32_t total = 2166136261;
  for (float number : numbers) {
    const auto bits = std::bit_cast<uint32_t>(number);
    total = (total ^ bits ^ bits >> 16) * 16777619;
  }
  return total;
}

TEST_P(AdapterKernels, LoraMatchesTheReference) {
  for (const LoraSizes& size : kLoraSizes) {
    EXPECT_TRUE(matchesReference(device(2), tolerance(),
                                 [&](Side& s) {
                                   const Matrix x = s.random(size.rows, size.inputs, dtype());
                                   const PackedWeight down = s.weight(size.rank, size.inputs, dtype());
                                   const PackedWeight up = s.weight(size.outputs, size.rank, dtype());
                                   const Matrix out = s.random(size.rows, size.outputs, dtype());
                                   s.launch(kernel::Lora{x, down, up, 1.7f, out});
                                   const Matrix dX = s.random(size.rows, size.inputs, dtype());
                                   const Matrix dDown = s.random(size.rank, size.inputs);
                                   const Matrix dUp = s.random(size.outputs, size.rank);
                                   s.launch(kernel::LoraBackward{x, down, up, 1.7f,
                                                                 s.random(size.rows, size.outputs, dtype()),
                                                                 dX, dDown, dUp});
                                   return std::vector{s.read(out), s.read(dX), s.read(dDown), s.read(dUp)};
                                 }))
        << "rank " << size.rank;
  }
}

TEST_P(AdapterKernels, LoraGivesARowTheSameBitsInAnyBatchAndAnUpOfZerosChangesNone) {
  constexpr int64_t kRows = 70, kInputs = 72, kOutputs = 40;
  for (int64_t rank : {3, 16}) {
    Side s(device(3));
    const Floats x = s.numbers(kRows * kInputs);
    const Floats base = s.read(s.random(kRows, kOutputs, dtype()));
    const PackedWeight down = s.weight(rank, kInputs, dtype());
    const auto lastRows = [&](int64_t rows, const PackedWeight& up) {
      const Matrix out = s.matrix(rows, kOutputs, dtype(), {base.end() - rows * kOutputs, base.end()});
      s.launch(kernel::Lora{s.matrix(rows, kInputs, dtype(), {x.end() - rows * kInputs, x.end()}), down, up,
                            0.3f, out});
      return s.read(out);
    };
    EXPECT_EQ(lastRows(kRows, s.pack(s.zeros(kOutputs, rank), dtype())), base);
    const PackedWeight up = s.weight(kOutputs, rank, dtype());
    const Floats all = lastRows(kRows, up);
    EXPECT_NE(all, base);
    for (int64_t rows : {1, 2, 7})
      EXPECT_EQ(lastRows(rows, up), Floats(all.end() - rows * kOutputs, all.end()));
  }
}

TEST_P(AdapterKernels, AGradientIsTheSameWhenTheOthersAreAbsent) {
  constexpr int64_t kRows = 9;
  Side s(device());
  for (int64_t width : {21, 24}) {
    const Matrix x = s.random(kRows, width, dtype());
    const Matrix dOut = s.random(kRows, width, dtype());
    const Matrix gain = s.random(1, width);
    const PackedWeight weight = s.weight(width, width, dtype());
    using Launch = std::function<void(const Matrix&, const Matrix&, const Matrix&)>;
    const auto check = [&](int64_t secondRows, int64_t thirdRows, const Launch& launch) {
      const auto fresh = [&] {
        return std::array{s.zeros(kRows, width, dtype()), s.zeros(secondRows, width),
                          s.zeros(thirdRows, width)};
      };
      const auto all = fresh();
      launch(all[0], all[1], all[2]);
      launch({}, {}, {});
      for (size_t i = 0; i < all.size(); i++) {
        std::array<Matrix, 3> one{};
        one[i] = fresh()[i];
        launch(one[0], one[1], one[2]);
        EXPECT_EQ(s.read(one[i]), s.read(all[i])) << "gradient " << i << " at width " << width;
      }
    };
    check(width, 1, [&](const Matrix& dX, const Matrix& dWeight, const Matrix& dBias) {
      s.launch(kernel::LinearBackward{dWeight.data ? x : Matrix{}, weight, dOut, {dX, true}, dWeight, dBias});
    });
    check(1, 1, [&](const Matrix& dX, const Matrix& dGain, const Matrix& dBias) {
      s.launch(kernel::NormBackward{x, gain, 1e-5f, true, dOut, {dX, true}, dGain, dBias});
    });
    check(width, width, [&](const Matrix& dX, const Matrix& dDown, const Matrix& dUp) {
      s.launch(kernel::LoraBackward{x, weight, weight, 2, dOut, dX, dDown, dUp});
    });
    s.launch(kernel::ScatterAddRows{dOut, s.ids(kRows, 5), {}});
  }
}

TEST_P(AdapterKernels, ALinearLayerMayHaveOneOutput) {
  for (int64_t rows : {1, 37}) {
    EXPECT_TRUE(matchesReference(device(2), tolerance(), [&](Side& s) {
      const Matrix x = s.random(rows, 72, dtype());
      const PackedWeight weight = s.weight(1, 72, dtype());
      const Matrix out = s.poisoned(rows, 1);
      const Output dX = s.output(rows, 72, dtype(), false);
      const Matrix dWeight = s.random(1, 72);
      s.launch(kernel::Linear{x, weight, {}, out});
      s.launch(kernel::LinearBackward{x, weight, s.random(rows, 1), dX, dWeight, {}});
      return std::vector{s.read(out), s.read(dX), s.read(dWeight)};
    }));
  }
}

TEST_P(AdapterKernels, Nf4HoldsTheNumbersThatBitsandbytesDoes) {
  const bool isFloat = dtype() == Dtype::float32;
  const auto expectDigests = [&](Side s) {
    const auto digestAt = [&](int64_t inputs) {
      return digestOf(frozen(s, 70, inputs, scrambledNumbers(70 * inputs), true).read(WeightPart::value));
    };
    EXPECT_EQ(digestAt(128), isFloat ? 0xff26bf25 : 0x7cc4c3dc);
    EXPECT_EQ(digestAt(45), isFloat ? 0x283cc923 : 0x31405297);
  };
  expectDigests(Side(device(2)));
  expectDigests(Side::reference());
}

TEST_P(AdapterKernels, Nf4KeepsZerosAndShowsNaN) {
  Side s(device());
  Floats values(3 * 64, 0);
  std::fill(values.begin() + 128, values.end(), -0.5f);
  values[70] = NAN;
  const Floats decoded = frozen(s, 1, 3 * 64, values, true).read(WeightPart::value);
  for (size_t i = 0; i < values.size(); i++) {
    EXPECT_TRUE(i / 64 == 1 ? std::isnan(decoded[i]) : decoded[i] == values[i]) << i;
  }
}

TEST_P(AdapterKernels, Nf4GivesTheBitsOfItsDecodedNumbers) {
  Side s(device(3));
  const auto check = [&](int64_t outputs, int64_t inputs, std::initializer_list<int64_t> batches) {
    Parameter coded = frozen(s, outputs, inputs, s.numbers(outputs * inputs), true);
    ASSERT_TRUE(coded.packed().quantized);
    Parameter ordinary = frozen(s, outputs, inputs, coded.read(WeightPart::value), false);
    const ProductShape shape{outputs, inputs, dtype(), s.device().activationDtype(dtype())};
    s.device().tune({&shape, 1}, "");
    for (int64_t rows : batches) {
      const Matrix x = s.random(rows, inputs, dtype());
      const Matrix bias = rows % 2 == 0 ? s.random(1, outputs) : Matrix{};
      const Matrix dOut = s.random(rows, outputs, dtype());
      const auto resultsOf = [&](Parameter& weight) {
        const Matrix out = s.poisoned(rows, outputs, dtype());
        const Output dX = s.output(rows, inputs, dtype(), false);
        s.launch(kernel::Linear{x, weight.packed(), bias, out});
        s.launch(kernel::LinearBackward{{}, weight.packed(), dOut, dX, {}, {}});
        return std::vector{s.read(out), s.read(dX)};
      };
      EXPECT_TRUE(resultsOf(coded) == resultsOf(ordinary)) << rows << " rows of " << outputs << " outputs";
    }
  };
  check(75, 128, {1, 2, 3, 4, 5, 26});
  check(19, 832, {1, 6});
  check(24, 64, {199});
  check(601, 64, {2});
}

TEST_P(AdapterKernels, AWeightCanBeWrittenInParts) {
  constexpr int64_t kRows = 2 * kRowsPackedTogether + 7;
  Side s(device(2));
  for (int64_t inputs : {21, 64}) {
    const Floats values = s.numbers(kRows * inputs);
    const std::span all(values);
    for (const auto& [trainable, quantized] : {std::pair{false, false}, {false, true}, {true, false}}) {
      Parameter weight(s.device(), s.ranks(), {"weight", {kRows, inputs}}, dtype(), trainable,
                       WeightUse::layer);
      if (quantized) weight.quantize();
      weight.writeRows(kRowsPackedTogether, all.subspan(kRowsPackedTogether * inputs));
      weight.writeRows(0, all.first(kRowsPackedTogether * inputs));
      EXPECT_EQ(weight.read(WeightPart::value),
                trainable ? values : frozen(s, kRows, inputs, values, quantized).read(WeightPart::value));
      EXPECT_THROW(weight.writeRows(1, all.subspan(inputs)), std::invalid_argument);
      EXPECT_THROW(weight.writeRows(0, all.first(3 * inputs)), std::invalid_argument);
      EXPECT_THROW(weight.writeRows(kRowsPackedTogether, all), std::invalid_argument);
      EXPECT_THROW(weight.quantize(), std::invalid_argument);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EachDevice, AdapterKernels, AdapterKernels::all(), AdapterKernels::nameOf);

}  // namespace

}  // namespace espalier::test
