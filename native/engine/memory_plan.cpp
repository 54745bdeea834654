#include "engine/memory_plan.h"

#include <algorithm>

namespace espalier {

namespace {

/// An array that is live from `start` to `end`, both included.
struct Lifetime {
  int64_t start;
  int64_t end;
  int64_t width;
  int64_t* offset;
};

/// Gives each array, in the order of their starts, the lowest offset that is free then. Returns the total.
int64_t place(std::span<const Lifetime> arrays) {
  std::vector<Lifetime> live;  // ordered by offset
  int64_t total = 0;
  for (const Lifetime& array : arrays) {
    std::erase_if(live, [&](const Lifetime& other) { return other.end < array.start; });
    int64_t offset = 0;
    auto next = live.begin();
    for (; next != live.end() && *next->offset < offset + array.width; ++next) {
      offset = *next->offset + next->width;
    }
    *array.offset = offset;
    live.insert(next, array);
    total = std::max(total, offset + array.width);
  }
  return total;
}

using Ops = std::span<const std::unique_ptr<Op>>;

/// The values that a step reads.
std::vector<int64_t> readsOf(const Graph& graph, Ops ops, const std::vector<bool>& isTrained,
                             const MemoryPlan::Step& step) {
  const OpTraits& traits = ops[step.op]->traits;
  const unsigned saved = traits.savedInputs | (isTrained[step.op] ? traits.savedToTrain : 0);
  const std::vector<int64_t>& inputs = graph.ops[step.op].inputs;
  std::vector<int64_t> reads;
  for (size_t k = 0; k < inputs.size(); k++) {
    if (!step.isBackward || (saved >> k & 1)) reads.push_back(inputs[k]);
  }
  if (step.isBackward && traits.savesOutput) reads.push_back(step.op);
  return reads;
}

/// Marks the constants, such as rope's angles, and each op that no other earlier value is read past. A
/// result that only waits for the graph's end is kept too, and so does not stand in the way of later ones.
std::vector<bool> findCheckpoints(const Graph& graph, Ops ops) {
  const int64_t n = std::ssize(graph.ops);
  std::vector<int64_t> lastReader(n);
  for (int64_t i = 0; i < n; i++) {
    for (int64_t input : graph.ops[i].inputs) lastReader[input] = i;
  }
  std::vector<bool> checkpoints(n);
  int64_t readUntil = 0;
  for (int64_t i = 0; i < n; i++) {
    const bool isConstant = graph.ops[i].inputs.empty() && graph.ops[i].weights.empty();
    const bool isApart = isConstant || ops[lastReader[i]]->traits.gathersResults;
    checkpoints[i] = isApart || readUntil <= i;
    if (!isApart) readUntil = std::max(readUntil, lastReader[i]);
  }
  return checkpoints;
}

std::vector<bool> findDependents(const Graph& graph, std::vector<bool> isTrained) {
  std::vector<bool> depends = std::move(isTrained);
  for (size_t i = 0; i < graph.ops.size(); i++) {
    for (int64_t input : graph.ops[i].inputs) depends[i] = depends[i] || depends[input];
  }
  return depends;
}

std::vector<MemoryPlan::Step> schedule(const Graph& graph, Ops ops, Keep keep,
                                       const std::vector<bool>& isTrained,
                                       const std::vector<bool>& needsGradient) {
  std::vector<MemoryPlan::Step> steps;
  for (int64_t i = 0; i < std::ssize(ops); i++) steps.push_back({i, false});
  if (keep == Keep::nothing) return steps;

  std::vector<bool> isHeld =
      keep == Keep::checkpoints ? findCheckpoints(graph, ops) : std::vector<bool>(ops.size(), true);
  for (size_t i = 0; i < ops.size(); i++) isHeld[i] = isHeld[i] && !ops[i]->traits.isCheap;
  for (int64_t i = graph.hidden; i >= 0; i--) {
    if (!needsGradient[i]) continue;
    std::vector<int64_t> missing;
    for (std::vector<int64_t> wanted = readsOf(graph, ops, isTrained, {i, true}); !wanted.empty();) {
      const int64_t op = wanted.back();
      wanted.pop_back();
      if (isHeld[op]) continue;
      isHeld[op] = true;
      missing.push_back(op);
      wanted.insert(wanted.end(), graph.ops[op].inputs.begin(), graph.ops[op].inputs.end());
    }
    std::sort(missing.begin(), missing.end());
    for (int64_t op : missing) steps.push_back({op, false});
    steps.push_back({i, true});
  }
  return steps;
}

}  // namespace

MemoryPlan planMemory(const Graph& graph, Ops ops, Keep keep, const std::vector<bool>& isTrained) {
  const int64_t n = std::ssize(ops);
  const std::vector<bool> needsGradient = findDependents(graph, isTrained);
  MemoryPlan plan{schedule(graph, ops, keep, isTrained, needsGradient), needsGradient,
                  std::vector<int64_t>(n)};
  std::vector<Lifetime> arrays;
  // By op, the indices in `arrays` of its latest output and of its gradient.
  std::vector<int64_t> values(n);
  std::vector<int64_t> gradients(n, -1);
  const auto widthOf = [&](int64_t op) {
    return floatsFor(ops[op]->rowsPerNode * ops[op]->traits.width, ops[op]->dtype);
  };
  const auto useGradient = [&](int64_t op, int64_t time) {
    if (gradients[op] < 0) {
      gradients[op] = std::ssize(arrays);
      arrays.push_back({time, time, widthOf(op), &plan.gradients[op]});
    }
    arrays[gradients[op]].end = time;
  };

  // The head runs at time n, between the two halves.
  for (int64_t index = 0; index < std::ssize(plan.steps); index++) {
    MemoryPlan::Step& step = plan.steps[index];
    const int64_t time = index < n ? index : index + 1;
    for (int64_t op : readsOf(graph, ops, isTrained, step)) arrays[values[op]].end = time;
    if (step.isBackward) {
      useGradient(step.op, time);
      for (int64_t input : graph.ops[step.op].inputs) {
        if (needsGradient[input] || !ops[step.op]->traits.skipsGradients) useGradient(input, time);
      }
    } else {
      values[step.op] = std::ssize(arrays);
      arrays.push_back({time, time, widthOf(step.op), &step.output});
    }
    if (index != n - 1) continue;
    arrays[values[graph.hidden]].end = n;
    if (keep != Keep::nothing && needsGradient[graph.hidden]) useGradient(graph.hidden, n);
  }
  plan.floatsPerRow = place(arrays);
  return plan;
}

}  // namespace espalier
