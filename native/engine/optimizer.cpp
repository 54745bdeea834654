#include "engine/optimizer.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "engine/check.h"
#include "engine/moment_code.h"

namespace espalier {

namespace {

void check(const OptimizerStep& s) {
  auto fits = [](double value) { return value >= 0 && value <= FLT_MAX; };
  require(s.step >= 1, "Optimizer steps are counted from 1.");
  require(fits(s.learningRate) && fits(s.weightDecay) && fits(s.gradClipNorm),
          "The learning rate, weight decay and clipping norm must be finite and not negative.");
  require(s.beta1 >= 0 && s.beta1 < 1 && s.beta2 >= 0 && s.beta2 < 1, "Adam's betas must be in [0, 1).");
  require(fits(s.epsilon) && s.epsilon >= FLT_MIN, "Adam's epsilon must be positive.");
}

/// The sum of the squares of the gradients that this rank adds to the norm.
double sumOfSquares(Device& device, const std::vector<Parameter*>& parameters) {
  Buffer<double> sums(device, std::ssize(parameters));
  for (int64_t i = 0; i < std::ssize(parameters); i++) {
    if (!parameters[i]->shard().isCounted || parameters[i]->shard().rows == 0) continue;
    device.launch(kernel::SumSquares{parameters[i]->part(WeightPart::gradient), sums.data() + i});
  }
  const std::vector<double> squares = sums.read(std::ssize(parameters));
  return std::accumulate(squares.begin(), squares.end(), 0.0);
}

/// It allocates whatever state the weight lacks.
kernel::AdamW updateOf(Parameter& parameter, const OptimizerStep& settings, uint64_t noiseCounter) {
  const double step = static_cast<double>(settings.step);
  return {
      .weight = parameter.part(WeightPart::value),
      .gradient = parameter.part(WeightPart::gradient),
      .firstMoment = parameter.moment(WeightPart::firstMoment).onDevice(),
      .secondMoment = parameter.moment(WeightPart::secondMoment).onDevice(),
      .packed = parameter.packedShard(),
      .noiseKey = moment_code::scramble(static_cast<uint32_t>(noiseCounter)),
      .gradientScale = 1,
      .firstRate = static_cast<float>(1 - settings.beta1),
      .secondRate = static_cast<float>(1 - settings.beta2),
      .epsilon = static_cast<float>(settings.epsilon),
      .decay = static_cast<float>(1 - settings.learningRate * settings.weightDecay),
      .stepSize = static_cast<float>(settings.learningRate / (1 - std::pow(settings.beta1, step))),
      .secondCorrection = static_cast<float>(1 / std::sqrt(1 - std::pow(settings.beta2, step))),
  };
}

}  // namespace

double stepAdamW(Device& device, Ranks& ranks, std::span<Parameter> parameters,
                 const OptimizerStep& settings) {
  std::vector<Parameter*> trained;
  std::vector<kernel::AdamW> updates;
  // All state is allocated before any weight changes, so that a lack of memory cannot leave half a step.
  ranks.agree([&] {
    check(settings);
    for (Parameter& parameter : parameters) {
      if (parameter.spec().frozen) continue;
      trained.push_back(&parameter);
      updates.push_back(updateOf(parameter, settings, settings.step * parameters.size() + updates.size()));
    }
  });
  for (Parameter* parameter : trained) {
    if (!parameter->shard().reducesEachPass) parameter->reduceGradient();
  }
  const double norm = std::sqrt(ranks.total(sumOfSquares(device, trained)));
  if (!std::isfinite(norm)) {
    for (Parameter* parameter : trained) parameter->clearGradient();
    return norm;
  }

  const double clip = settings.gradClipNorm > 0 ? std::min(1.0, settings.gradClipNorm / (norm + 1e-6)) : 1;
  for (kernel::AdamW& update : updates) {
    update.gradientScale = static_cast<float>(clip);
    if (update.weight.rows > 0) device.launch(update);
  }
  for (Parameter* parameter : trained) parameter->publish();
  return norm;
}

}  // namespace espalier
