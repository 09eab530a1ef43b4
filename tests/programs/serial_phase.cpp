// Programs without MPI that spend most of their time in serial_phase, while their other threads wait in various ways.
#include "check.h"
#include "work.h"
#include <condition_variable>
#include <latch>
#include <thread>

[[gnu::always_inline]] inline void burn(long ms) { BURN_MS(ms); }
void serial_phase(long ms) { burn(ms); }
void parallel_work(long ms) { burn(ms); }

static void team(auto work) { std::jthread first(work, 0), second(work, 1); }

static void join() {
  for (int step = 0; step < 2; step++) {
    team([](int) { parallel_work(30); });
    serial_phase(300);
  }
}

static void latch() {
  std::latch ready(1);
  team([&](int me) {
    if (me == 0) serial_phase(600), ready.count_down();
    ready.wait();
    parallel_work(60);
  });
}

static void pool() {
  std::mutex lock;
  std::condition_variable_any wake;
  auto sleeper = [&](std::stop_token stop) {
    std::unique_lock held(lock);
    wake.wait(held, stop, [] { return false; });
  };
  std::jthread first(sleeper), second(sleeper);
  serial_phase(600);
}

int main(int argc, char **argv) {
  SCENARIO(join);
  SCENARIO(latch);
  SCENARIO(pool);
}
