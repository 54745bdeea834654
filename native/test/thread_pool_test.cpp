// It needs only thread_pool.cpp, so that it is quick to build under ThreadSanitizer.
#include "cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <numeric>

namespace espalier::test {

namespace {

TEST(ThreadPool, RunsEachTaskOnceWhetherItsThreadsSpinOrSleep) {
  for (int threads : {1, 2, 5}) {
    cpu::ThreadPool pool(threads);
    // None of these is atomic: only the pool orders their reads and writes.
    std::vector<int64_t> runs(40);
    std::vector<int64_t> expected(40);
    std::vector<int64_t> byThread(threads);
    for (int job = 0; job < 400; job++) {
      if (job % 20 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const int count = job * 7 % 41;
      pool.run(count, [&](int64_t index, int thread) {
        if (index == 0) std::this_thread::yield();
        runs[index]++;
        byThread[thread]++;
      });
      for (int index = 0; index < count; index++) expected[index]++;
      ASSERT_EQ(runs, expected);
    }
    EXPECT_EQ(std::reduce(byThread.begin(), byThread.end()), std::reduce(runs.begin(), runs.end()));
  }
}

TEST(ThreadPool, LetsATaskWaitForTheOneBeforeIt) {
  cpu::ThreadPool pool(4);
  std::atomic<int64_t> next = 0;
  std::vector<int64_t> order;
  pool.run(200, [&](int64_t index, int) {
    cpu::spinUntil(next, index);
    order.push_back(index);
    next.store(index + 1, std::memory_order_release);
  });
  std::vector<int64_t> expected(200);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
}

}  // namespace

}  // namespace espalier::test
