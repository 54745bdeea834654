#include "cpu/kernels/kernels.h"
#include "cpu/kernels/simd.h"

namespace espalier::cpu::ESPALIER_PATH {

namespace {

void copyOrAdd(const float* source, float* target, int64_t length, bool accumulate) {
  forEachVector(length,
                [&](int64_t i, int64_t n) { storeOrAdd(target + i, load(source + i, n), n, accumulate); });
}

}  // namespace

void run(const kernel::GatherRows& k, Workers& workers) {
  workers.each(k.out.rows, k.out.cols / 4, [&](int64_t row) {
    copyOrAdd(rowOf(k.source, k.ids.raw[row]), rowOf(k.out, row), k.out.cols, false);
  });
}

void run(const kernel::ScatterAddRows& k, Workers& workers) {
  if (!k.target.data) return;
  // Threads own columns, so rows with the same id are added in order.
  constexpr int64_t kStrip = 64;
  workers.ranges(divideUp(k.source.cols, kStrip), k.source.rows * 32, [&](int64_t begin, int64_t end) {
    const int64_t col = begin * kStrip;
    const int64_t width = std::min(end * kStrip, k.source.cols) - col;
    for (int64_t row = 0; row < k.source.rows; row++) {
      const int64_t id = k.ids.raw[row] - k.firstId;
      if (id < 0 || id >= k.target.rows) continue;
      copyOrAdd(rowOf(k.source, row) + col, rowOf(k.target, id) + col, width, true);
    }
  });
}

void run(const kernel::SumRows& k, Workers& workers) {
  constexpr int64_t kStretch = 1024;
  workers.each(divideUp(k.out.cols, kStretch), k.source.rows * kStretch / 4, [&](int64_t stretch) {
    const int64_t col = stretch * kStretch;
    for (int64_t row = 0; row < k.source.rows; row++) {
      copyOrAdd(rowOf(k.source, row) + col, k.out.data.raw + col, std::min(kStretch, k.out.cols - col),
                row > 0);
    }
  });
}

void run(const kernel::CopyColumns& k, Workers& workers) {
  workers.each(k.source.rows, k.width / 4 + 1, [&](int64_t row) {
    copyOrAdd(rowOf(k.source, row) + k.sourceStart, rowOf(k.target, row) + k.targetStart, k.width,
              k.target.accumulate);
  });
}

}  // namespace espalier::cpu::ESPALIER_PATH
