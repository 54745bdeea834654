#include <cmath>
#include <numbers>

#include "engine/nf4.h"
#include "ops/reference/reference.h"

namespace espalier::reference {

namespace {

template <class Body>
void forEachPresent(const Matrix& optional, const Body& body) {
  if (optional.data) forEachElement(optional, body);
}

struct CodedBlock {
  float scale;
  uint8_t pairs[nf4::kBlock / 2];
};

float weightAt(const PackedWeight& weight, int64_t output, int64_t input) {
  const int64_t index = output * weight.inputs + input;
  if (!weight.quantized) return reinterpret_cast<const float*>(weight.data.raw)[index];
  const CodedBlock& block = reinterpret_cast<const CodedBlock*>(weight.data.raw)[index / nf4::kBlock];
  const int code = (block.pairs[index % nf4::kBlock / 2] >> index % 2 * nf4::kCodeBits) % nf4::kCodes;
  return roundTo(weight.dtype, nf4::kLevels.at[code] * block.scale);
}

CodedBlock encoded(const float* numbers) {
  CodedBlock block{};
  for (int i = 0; i < nf4::kBlock; i++) block.scale = nf4::widenedScale(block.scale, std::abs(numbers[i]));
  for (int i = 0; i < nf4::kBlock; i++) {
    block.pairs[i / 2] |= nf4::kLevels.codeOf(numbers[i], 1 / block.scale) << i % 2 * nf4::kCodeBits;
  }
  return block;
}

/// A row of numbers for each of `x`'s, as wide as a LoRA's rank.
struct LowRank {
  LowRank(const Matrix& x, const PackedWeight& down)
      : numbers(x.rows * down.outputs), matrix{{numbers.data()}, x.rows, down.outputs} {}

  void scale(float factor) {
    for (float& number : numbers) number *= factor;
  }

  std::vector<float> numbers;
  Matrix matrix;
};

/// Row `row` of `x`, times one output's weights.
double product(const Matrix& x, int64_t row, const PackedWeight& weight, int64_t output) {
  return sum(x.cols, [&](int64_t i) { return double{at(x, row, i)} * weightAt(weight, output, i); });
}

struct Moments {
  double mean;
  double deviation;
};

Moments momentsOf(const Matrix& x, int64_t row, float epsilon, bool centred) {
  const double mean = centred ? sum(x.cols, [&](int64_t i) { return at(x, row, i); }) / x.cols : 0;
  const double variance = sum(x.cols, [&](int64_t i) { return std::pow(at(x, row, i) - mean, 2); }) / x.cols;
  return {mean, std::sqrt(variance + epsilon)};
}

double activate(ActivationFunction function, double x) {
  if (function == ActivationFunction::silu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

}  // namespace

void run(const kernel::PackWeight& k) {
  const int64_t first = k.firstRow * k.source.cols;
  if (!k.target.quantized) {
    const Matrix rows{{reinterpret_cast<float*>(k.target.data.raw) + first}, k.source.rows, k.source.cols};
    return run(kernel::Round{k.source, rows, k.target.dtype});
  }
  for (int64_t i = 0; i < k.source.size(); i += nf4::kBlock) {
    reinterpret_cast<CodedBlock*>(k.target.data.raw)[(first + i) / nf4::kBlock] =
        encoded(k.source.data.raw + i);
  }
}

void run(const kernel::Round& k) {
  forEachElement(k.source,
                 [&](int64_t r, int64_t c) { at(k.target, r, c) = roundTo(k.dtype, at(k.source, r, c)); });
}

void run(const kernel::Embed& k) {
  forEachElement(k.out, [&](int64_t r, int64_t c) {
    const int64_t id = k.ids.raw[r] - k.firstId;
    at(k.out, r, c) = id >= 0 && id < k.table.outputs ? weightAt(k.table, id, c) : 0;
  });
}

void run(const kernel::GatherRows& k) {
  forEachElement(k.out, [&](int64_t r, int64_t c) { at(k.out, r, c) = at(k.source, k.ids.raw[r], c); });
}

void run(const kernel::ScatterAddRows& k) {
  if (!k.target.data) return;
  forEachElement(k.source, [&](int64_t r, int64_t c) {
    const int64_t id = k.ids.raw[r] - k.firstId;
    if (id >= 0 && id < k.target.rows) at(k.target, id, c) += at(k.source, r, c);
  });
}

void run(const kernel::SumRows& k) {
  forEachElement(k.out, [&](int64_t, int64_t c) {
    float sum = 0;
    for (int64_t r = 0; r < k.source.rows; r++) sum += at(k.source, r, c);
    put({k.out}, 0, c, sum);
  });
}

void run(const kernel::CopyColumns& k) {
  forEachElement({{}, k.source.rows, k.width}, [&](int64_t r, int64_t c) {
    put(k.target, r, k.targetStart + c, at(k.source, r, k.sourceStart + c));
  });
}

void run(const kernel::Add& k) {
  forEachElement(k.out, [&](int64_t r, int64_t c) { at(k.out, r, c) = at(k.a, r, c) + at(k.b, r, c); });
}

void run(const kernel::Linear& k) {
  forEachElement(k.out, [&](int64_t r, int64_t c) {
    put({k.out}, r, c, product(k.x, r, k.weight, c) + (k.bias.data ? at(k.bias, 0, c) : 0));
  });
}

void run(const kernel::LinearBackward& k) {
  forEachPresent(k.dX, [&](int64_t r, int64_t c) {
    put(k.dX, r, c,
        sum(k.dOut.cols, [&](int64_t i) { return double{at(k.dOut, r, i)} * weightAt(k.weight, i, c); }));
  });
  forEachPresent(k.dWeight, [&](int64_t r, int64_t c) {
    put({k.dWeight, true}, r, c,
        sum(k.x.rows, [&](int64_t i) { return double{at(k.dOut, i, r)} * at(k.x, i, c); }));
  });
  forEachPresent(k.dBias, [&](int64_t, int64_t c) {
    put({k.dBias, true}, 0, c, sum(k.dOut.rows, [&](int64_t i) { return at(k.dOut, i, c); }));
  });
}

void run(const kernel::Lora& k) {
  LowRank inner(k.x, k.down);
  run(kernel::Linear{k.x, k.down, {}, inner.matrix});
  forEachElement(k.out, [&](int64_t r, int64_t c) {
    put({k.out, true}, r, c, k.scale * product(inner.matrix, r, k.up, c));
  });
}

void run(const kernel::LoraBackward& k) {
  LowRank inner(k.x, k.down);
  LowRank dInner(k.x, k.down);
  run(kernel::Linear{k.x, k.down, {}, inner.matrix});
  inner.scale(k.scale);
  run(kernel::LinearBackward{inner.matrix, k.up, k.dOut, {dInner.matrix}, k.dUp, {}});
  dInner.scale(k.scale);
  run(kernel::LinearBackward{k.x, k.down, dInner.matrix, {k.dX, true}, k.dDown, {}});
}

void run(const kernel::Norm& k) {
  for (int64_t r = 0; r < k.x.rows; r++) {
    const Moments m = momentsOf(k.x, r, k.epsilon, k.centred);
    for (int64_t c = 0; c < k.x.cols; c++) {
      const double scaled = (at(k.x, r, c) - m.mean) / m.deviation * at(k.gain, 0, c);
      put({k.out}, r, c, k.bias.data ? scaled + at(k.bias, 0, c) : scaled);
    }
  }
}

void run(const kernel::NormBackward& k) {
  const int64_t n = k.x.cols;
  for (int64_t r = 0; r < k.x.rows; r++) {
    const Moments m = momentsOf(k.x, r, k.epsilon, k.centred);
    const auto normal = [&](int64_t c) { return (at(k.x, r, c) - m.mean) / m.deviation; };
    const auto dNormal = [&](int64_t c) { return double{at(k.dOut, r, c)} * at(k.gain, 0, c); };
    const double shift = k.centred ? sum(n, dNormal) / n : 0;
    const double stretch = sum(n, [&](int64_t c) { return dNormal(c) * normal(c); }) / n;
    for (int64_t c = 0; c < n; c++) {
      if (k.dX.data) put(k.dX, r, c, (dNormal(c) - shift - normal(c) * stretch) / m.deviation);
      if (k.dGain.data) put({k.dGain, true}, 0, c, at(k.dOut, r, c) * normal(c));
      if (k.dBias.data) at(k.dBias, 0, c) += at(k.dOut, r, c);
    }
  }
}

void run(const kernel::RopeAngles& k) {
  const int64_t half = k.out.cols / 2;
  forEachElement(k.out, [&](int64_t r, int64_t c) {
    const double angle = static_cast<float>(k.positionOf(r, c % half)) * k.inverseFrequencies.raw[c % half];
    put({k.out}, r, c, k.scale * (c < half ? std::cos(angle) : std::sin(angle)));
  });
}

void run(const kernel::Rope& k) {
  const int64_t half = k.angles.cols / 2;
  forEachElement(k.x, [&](int64_t r, int64_t c) {
    const int64_t apart = k.interleaved ? 1 : half;
    const int64_t pair = (k.interleaved ? c / 2 : c) % half;
    const double partner = c / apart % 2 == 0 ? -at(k.x, r, c + apart) : at(k.x, r, c - apart);
    const double sine = at(k.angles, r, half + pair) * (k.inverse ? -1 : 1);
    put(k.out, r, c, double{at(k.x, r, c)} * at(k.angles, r, pair) + partner * sine);
  });
}

void run(const kernel::Activation& k) {
  forEachElement(k.x, [&](int64_t r, int64_t c) {
    put({k.out}, r, c, activate(k.function, at(k.x, r, c)) * (k.up.data ? at(k.up, r, c) : 1));
  });
}

void run(const kernel::ActivationBackward& k) {
  forEachElement(k.x, [&](int64_t r, int64_t c) {
    // In doubles, a central difference is more exact than float32 needs.
    const double x = at(k.x, r, c);
    const double slope = (activate(k.function, x + 1e-5) - activate(k.function, x - 1e-5)) / 2e-5;
    put(k.dX, r, c, at(k.dOut, r, c) * slope * (k.up.data ? at(k.up, r, c) : 1));
    if (k.up.data) put(k.dUp, r, c, at(k.dOut, r, c) * activate(k.function, x));
  });
}

void run(const kernel::ClampedSwiglu& k) {
  forEachElement(k.x, [&](int64_t r, int64_t c) {
    const double x = std::min(at(k.x, r, c), k.limit);
    const double up = std::clamp(at(k.up, r, c), -k.limit, k.limit);
    put({k.out}, r, c, x / (1 + std::exp(-k.steepness * x)) * (up + 1));
  });
}

void run(const kernel::ClampedSwigluBackward& k) {
  forEachElement(k.x, [&](int64_t r, int64_t c) {
    const double x = std::min(at(k.x, r, c), k.limit);
    const double up = std::clamp(at(k.up, r, c), -k.limit, k.limit);
    const double gate = 1 / (1 + std::exp(-k.steepness * x));
    const double slope = gate + k.steepness * x * gate * (1 - gate);
    put(k.dX, r, c, at(k.x, r, c) > k.limit ? 0 : at(k.dOut, r, c) * slope * (up + 1));
    put(k.dUp, r, c, std::abs(at(k.up, r, c)) > k.limit ? 0 : at(k.dOut, r, c) * x * gate);
  });
}

}  // namespace espalier::reference
