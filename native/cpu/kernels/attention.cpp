#include "cpu/kernels/attention_tile.h"

namespace espalier::cpu::ESPALIER_PATH {

namespace {

/// Calls `body(row, col, keyOffset, valueOffset)` for each key head of each row of the pass.
template <class Body>
void forEachOwnSlot(const KvStore& store, const TilePlan& plan, Workers& workers, const Body& body) {
  workers.each(std::ssize(plan.rowSlots), store.heads * store.headSize, [&](int64_t row) {
    for (int64_t head = 0; head < store.heads; head++) {
      const auto offsetOf = [&](KvPart part) { return kvOffset(store, head, plan.rowSlots[row], part); };
      body(row, head * store.headSize, offsetOf(KvPart::key), offsetOf(KvPart::value));
    }
  });
}

/// Builds a `Task` for each tile and key head, in the order of the tiles, and calls `use(task, tile, head)`.
template <class Task, class Kernel, class Use>
void forEachTile(const Kernel& k, const TilePlan& plan, Workers& workers, const Use& use) {
  const int64_t heads = k.store.heads;
  const int64_t group = k.query.cols / (heads * k.store.headSize);
  const TilePlan::Tile largest{0, TilePlan::kMostRows, 0, plan.mostKeys};
  Carver counter;
  const Task sizing(k, {k.store, plan, largest, 0, group, counter}, counter);

  const int64_t cost = (plan.area * group + 8 * std::ssize(plan.keySlots)) * heads * k.store.headSize / 8;
  workers.tasks(std::ssize(plan.tiles) * heads, cost, counter.used, [&](int64_t index, float* scratch) {
    Carver carver{scratch};
    const Task task(k, {k.store, plan, plan.tiles[index / heads], index % heads, group, carver}, carver);
    use(task, index / heads, index % heads);
  });
}

template <class Stored>
class ForwardTask {
 public:
  ForwardTask(const kernel::Attention& k, const AttentionTile<Stored>& tile, Carver& carver)
      : k_(k),
        tile_(tile),
        weights_(carver.take(tile.queries, tile.keys)),
        mixed_(carver.take(tile.queries, tile.headSize)),
        totals_(carver.take(1, tile.queries).data) {}

  void compute() const {
    tile_.dotWithCache(k_.query, KvPart::key, weights_);
    for (int64_t query = 0; query < tile_.queries; query++) {
      totals_[query] = tile_.exponentiate(weights_.row(query), query, k_.scale, k_.sinks).all;
    }
    // Not in BF16 pairs: which keys share a pair would depend on the tile.
    tile_.template mixCache<Words::floats>(weights_, KvPart::value, mixed_);
    for (int64_t query = 0; query < tile_.queries; query++) {
      float* out = tile_.sliceOf(k_.out, query);
      const float share = 1 / totals_[query];
      forEachVector(tile_.headSize,
                    [&](int64_t i, int64_t n) { store(out + i, load(mixed_.row(query) + i, n) * share, n); });
    }
  }

 private:
  const kernel::Attention& k_;
  AttentionTile<Stored> tile_;
  Strided<float> weights_;
  Strided<float> mixed_;
  float* totals_;
};

template <class Stored>
class BackwardTask {
 public:
  BackwardTask(const kernel::AttentionBackward& k, const AttentionTile<Stored>& tile, Carver& carver)
      : k_(k),
        tile_(tile),
        weights_(carver.take(tile.queries, tile.keys)),
        dScores_(carver.take(tile.queries, tile.keys)),
        dQueries_(carver.take(tile.queries, tile.headSize)),
        dCache_(carver.take(tile.keys, 2 * tile.headSize)),
        dSinks_(carver.take(1, tile.queries).data),
        a_(carver.take(kKeyBlock, tile.queries)),
        b_(carver.take(divideUp(tile.headSize, kPanelCols), tile.queries * kPanelCols)) {}

  /// Gives the queries' gradients, and leaves the others in this task's own memory.
  void compute() const {
    tile_.dotWithCache(k_.query, KvPart::key, weights_);
    tile_.dotWithCache(k_.dOut, KvPart::value, dScores_);
    for (int64_t query = 0; query < tile_.queries; query++) softmaxBackward(query);
    spreadOverKeys(dScores_, k_.query, dCache_);
    spreadOverKeys(weights_, k_.dOut, dCache_.at(0, tile_.headSize));

    const auto dScores = sourceOf(dScores_, tile_.queries, tile_.keys);
    for (int64_t query = 0; query < tile_.queries; query++)
      packRow<kWords>(dScores, query, weights_.row(query));
    tile_.template mixCache<kWords>(weights_, KvPart::key, dQueries_);
    for (int64_t query = 0; query < tile_.queries; query++) {
      float* dQuery = tile_.sliceOf(k_.dQuery, query);
      forEachVector(tile_.headSize, [&](int64_t i, int64_t n) {
        storeOrAdd(dQuery + i, load(dQueries_.row(query) + i, n), n, k_.dQuery.accumulate);
      });
    }
  }

  void addToShared(int64_t head) const {
    for (int64_t query = 0; k_.dSinks.data && query < tile_.queries; query++) {
      k_.dSinks.data.raw[tile_.queryHeadOf(query)] += dSinks_[query];
    }
    for (int64_t key = 0; key < tile_.keys; key++) {
      float* target = k_.store.gradients.raw + kvOffset(k_.store, head, tile_.slotOf(key), KvPart::key);
      const float* source = dCache_.row(key);
      forEachVector(2 * tile_.headSize,
                    [&](int64_t i, int64_t n) { storeOrAdd(target + i, load(source + i, n), n, true); });
    }
  }

 private:
  static constexpr Words kWords = AttentionTile<Stored>::kWords;
  static constexpr int64_t kKeyBlock = 48;

  /// Turns dot products into weights, and the weights' gradients into those of the dot products.
  void softmaxBackward(int64_t query) const {
    float* weights = weights_.row(query);
    float* dScores = dScores_.row(query);
    const SoftmaxTotal total = tile_.exponentiate(weights, query, k_.scale, k_.sinks);
    const float share = 1 / total.all;
    Floats expectation{};
    forEachVector(tile_.keys, [&](int64_t i, int64_t n) {
      const Floats weight = load(weights + i) * share;
      store(weights + i, weight);
      expectation = fma(weight, load(dScores + i, n), expectation);
    });
    const float mean = sumOfLanes(expectation);
    dSinks_[query] = -total.ofSink * share * mean;
    const float scale = k_.scale;
    forEachVector(tile_.keys, [&](int64_t i, int64_t n) {
      store(dScores + i, load(weights + i) * (load(dScores + i, n) - mean) * scale);
    });
  }

  /// `out[key]` is the sum over the queries of `factors[query][key]` times the query's slice of `matrix`.
  void spreadOverKeys(Strided<const float> factors, const Matrix& matrix, Strided<float> out) const {
    for (int64_t col = 0; col < tile_.headSize; col += kPanelCols) {
      packPanel<kWords>(tile_.slicesOf(matrix), col, b_.row(col / kPanelCols));
    }
    const auto source = sourceOf(factors, tile_.queries, tile_.keys);
    for (int64_t first = 0; first < tile_.keys; first += kKeyBlock) {
      const int64_t keys = std::min(kKeyBlock, tile_.keys - first);
      for (int64_t key = 0; key < keys; key += kLanes) {
        packTransposedRows<kWords>(source, first + key, a_.at(key, 0));
      }
      multiply({kWords, keys, tile_.headSize, stepsOf(tile_.queries, kWords), a_, b_, {}, out.at(first, 0)});
    }
  }

  const kernel::AttentionBackward& k_;
  AttentionTile<Stored> tile_;
  Strided<float> weights_;
  Strided<float> dScores_;
  Strided<float> dQueries_;
  Strided<float> dCache_;
  float* dSinks_;
  Strided<float> a_;
  Strided<float> b_;
};

template <class Stored>
void attend(const kernel::Attention& k, const TilePlan& plan, Workers& workers) {
  auto* cache = reinterpret_cast<Stored*>(k.store.data.raw);
  forEachOwnSlot(k.store, plan, workers, [&](int64_t row, int64_t col, int64_t keyAt, int64_t valueAt) {
    forEachVector(k.store.headSize, [&](int64_t i, int64_t n) {
      store(cache + keyAt + i, load(rowOf(k.key, row) + col + i, n), n);
      store(cache + valueAt + i, load(rowOf(k.value, row) + col + i, n), n);
    });
  });
  forEachTile<ForwardTask<Stored>>(k, plan, workers,
                                   [](const auto& task, int64_t, int64_t) { task.compute(); });
}

template <class Stored>
void attendBackward(const kernel::AttentionBackward& k, const TilePlan& plan, Workers& workers) {
  for (int64_t head = 0; head < k.store.heads; head++) {
    prepareToWrite(k.store.gradients.raw + kvOffset(k.store, head, 0, KvPart::key),
                   kvOffset(k.store, 0, plan.endSlot, KvPart::key) * sizeof(float));
  }

  // A head's tiles add to the cache and the sinks in order, so that its sums do not depend on timing.
  std::vector<std::atomic<int64_t>> nextTile(k.store.heads);
  forEachTile<BackwardTask<Stored>>(k, plan, workers, [&](const auto& task, int64_t tile, int64_t head) {
    task.compute();
    spinUntil(nextTile[head], tile);
    task.addToShared(head);
    nextTile[head].store(tile + 1, std::memory_order_release);
  });

  forEachOwnSlot(k.store, plan, workers, [&](int64_t row, int64_t col, int64_t keyAt, int64_t valueAt) {
    const auto take = [&](float* gathered, const Output& target) {
      forEachVector(k.store.headSize, [&](int64_t i, int64_t n) {
        storeOrAdd(rowOf(target, row) + col + i, load(gathered + i, n), n, target.accumulate);
        store(gathered + i, Floats{}, n);
      });
    };
    take(k.store.gradients.raw + keyAt, k.dKey);
    take(k.store.gradients.raw + valueAt, k.dValue);
  });
}

}  // namespace

void run(const kernel::Attention& k, Workers& workers) {
  const auto function = k.store.dtype == Dtype::bfloat16 ? attend<Bf16> : attend<float>;
  function(k, static_cast<const TilePlan&>(*k.plan).within(k.window), workers);
}

void run(const kernel::AttentionBackward& k, Workers& workers) {
  const auto function = k.store.dtype == Dtype::bfloat16 ? attendBackward<Bf16> : attendBackward<float>;
  function(k, static_cast<const TilePlan&>(*k.plan).within(k.window), workers);
}

}  // namespace espalier::cpu::ESPALIER_PATH
