// Times the linear layers of the SmolLM2-135M shape beside the CPU's measured peak, and prints JSON.
// Usage: matmul_bench [threads]
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "cpu/cores.h"
#include "cpu/cpu_device.h"
#include "engine/parameter.h"

namespace espalier::cpu {
// clang-format off
namespace avx512bf16 { double runPeak(Dtype, int64_t); }
namespace avx512 { double runPeak(Dtype, int64_t); }
namespace avx2 { double runPeak(Dtype, int64_t); }
namespace sse2 { double runPeak(Dtype, int64_t); }
namespace neon { double runPeak(Dtype, int64_t); }
// clang-format on
}  // namespace espalier::cpu

namespace {

using namespace espalier;

constexpr int64_t kRows = 512;
constexpr int kLayers = 30;
constexpr int kRounds = 15;
constexpr int64_t kWidest = 1536;
/// Query, key, value, output, gate, up and down.
constexpr int64_t kShapes[][2] = {{576, 576},  {192, 576},  {192, 576}, {576, 576},
                                  {1536, 576}, {1536, 576}, {576, 1536}};

/// The GFLOP/s of `work`, which returns its operations.
template <class Work>
double rateOf(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  const double operations = work();
  return operations /
         std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double peakRate(const std::string& path, Dtype dtype, int threads) {
  const std::map<std::string, double (*)(Dtype, int64_t)> loops {
#if defined(__x86_64__)
    {"avx512bf16", cpu::avx512bf16::runPeak}, {"avx512", cpu::avx512::runPeak}, {"avx2", cpu::avx2::runPeak},
        {"sse2", cpu::sse2::runPeak},
#else
    {"neon", cpu::neon::runPeak},
#endif
  };
  const auto loop = [&] { return loops.at(path)(dtype, 20'000'000); };
  // Each thread is timed alone, so that one that starts late does not lower the peak.
  std::vector<double> rates(threads);
  std::vector<std::thread> running;
  for (double& rate : rates) running.emplace_back([&] { rate = rateOf(loop); });
  for (std::thread& thread : running) thread.join();
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

void report(const std::string& path, Dtype dtype, int threads) {
  const auto device = cpu::makeDevice(path, threads);
  std::mt19937 random(0);
  std::vector<float> numbers(kWidest * kWidest);
  for (float& number : numbers) number = std::normal_distribution<float>(0, 0.1f)(random);

  // Every layer has its own weights, so they come from memory as they do in a real pass.
  Ranks oneRank(*device, {});
  std::vector<Parameter> weights;
  double operations = 0;
  for (int layer = 0; layer < kLayers; layer++) {
    for (const auto [outputs, inputs] : kShapes) {
      weights.emplace_back(*device, oneRank, WeightSpec{"weight", {outputs, inputs}}, dtype, true,
                           WeightUse::layer);
      operations += 2.0 * kRows * outputs * inputs;
    }
  }
  for (Parameter& weight : weights) {
    weight.write(WeightPart::value, std::span(numbers).first(weight.rows() * weight.cols()));
  }
  Buffer<float> x(*device);
  Buffer<float> out(*device, kRows * kWidest);
  x.assign(numbers);

  const auto forward = [&] {
    for (Parameter& w : weights) {
      device->launch(
          kernel::Linear{{x.data(), kRows, w.cols()}, w.packed(), {}, {out.data(), kRows, w.rows()}});
    }
    return operations;
  };
  const auto backward = [&] {
    for (Parameter& w : weights) {
      device->launch(kernel::LinearBackward{{x.data(), kRows, w.cols()},
                                            w.packed(),
                                            {x.data(), kRows, w.rows()},
                                            {{out.data(), kRows, w.cols()}},
                                            w.part(WeightPart::gradient),
                                            {}});
    }
    return 2 * operations;
  };
  // The three take turns, because the speed of a shared machine drifts from second to second.
  forward();
  backward();
  std::vector<double> peaks, forwards, backwards;
  for (int round = 0; round < kRounds; round++) {
    peaks.push_back(peakRate(path, dtype, threads));
    forwards.push_back(rateOf(forward));
    backwards.push_back(rateOf(backward));
  }
  std::printf(
      R"({"dtype": "%s", "rows": %d, "peakGflops": %.1f, "forwardGflops": %.1f, "backwardGflops": %.1f})",
      dtype == Dtype::bfloat16 ? "bfloat16" : "float32", static_cast<int>(kRows), median(peaks),
      median(forwards), median(backwards));
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::atoi(arguments[1]) : cpu::availableCores();
  std::printf("[");
  report(cpu::chosenPath(), Dtype::bfloat16, threads);
  std::printf(",\n");
  report(cpu::chosenPath(), Dtype::float32, threads);
  std::printf("]\n");
}
