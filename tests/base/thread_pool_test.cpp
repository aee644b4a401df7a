#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/random.h"

namespace yoke {
namespace {

TEST(ThreadPool, ThousandsOfShortJobsRunEveryTaskOnceAndNoThreadNumberTwiceAtATime) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    ASSERT_EQ(pool.size(), threads);
    std::vector<std::atomic<int>> inside(threads);
    for (int job = 0; job < 5000; ++job) {
      std::vector<int> visits(random_bits(threads, job) % 20);
      pool.run(
          std::ssize(visits),
          [&](int64_t task, int thread) {
            EXPECT_EQ(++inside.at(thread), 1);
            ++visits.at(task);
            --inside.at(thread);
          },
          job % 3 == 0 ? Deal::in_order : Deal::in_shares);
      ASSERT_EQ(visits, std::vector<int>(visits.size(), 1));
    }
  }
}

TEST(ThreadPool, WorkersThatFellAsleepAllWakeForTheNextJob) {
  ThreadPool pool(4);
  for (int job = 0; job < 5; ++job) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    std::latch all_here(4);
    std::vector<int> tasks_of_thread(4);
    pool.run(4, [&](int64_t, int thread) {
      all_here.arrive_and_wait();
      ++tasks_of_thread.at(thread);
    });
    EXPECT_EQ(tasks_of_thread, std::vector<int>(4, 1));
  }
}

TEST(ThreadPool, EachThreadBeginsAtTheEndOfItsOwnShare) {
  ThreadPool pool(3);
  std::latch all_here(3);
  std::vector<int64_t> first_tasks(3, -1);
  const auto note = [&](int64_t task, int thread) {
    if (first_tasks.at(thread) >= 0) return;
    first_tasks.at(thread) = task;
    all_here.arrive_and_wait();
  };
  pool.run(12, note, Deal::in_shares);
  EXPECT_EQ(first_tasks, (std::vector<int64_t>{3, 7, 11}));
}

TEST(ThreadPool, AnExceptionReachesTheCallerOnceAllTasksHaveEndedAndThePoolGoesOn) {
  for (const int threads : {1, 4}) {
    ThreadPool pool(threads);
    for (int job = 0; job < 200; ++job) {
      std::atomic<int> running = 0;
      const auto throwing = [&](int64_t task, int) {
        ++running;
        std::this_thread::yield();
        --running;
        if (task >= job % 16) throw std::out_of_range("task");
      };
      ASSERT_THROW(pool.run(16, throwing), std::out_of_range);
      ASSERT_EQ(running, 0);

      std::atomic<int64_t> sum = 0;
      pool.run(16, [&](int64_t task, int) { sum += task; });
      ASSERT_EQ(sum, 120);
    }
  }
}

TEST(ThreadPool, APoolMayEndRightAfterItStarts) {
  for (int i = 0; i < 300; ++i) {
    std::atomic<int> done = 0;
    ThreadPool(3).run(i % 4, [&](int64_t, int) { ++done; });
    ASSERT_EQ(done, i % 4);
  }
}

}  // namespace
}  // namespace yoke
