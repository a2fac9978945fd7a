#include "bench/harness/beside_compute.hpp"

#include <chrono>
#include <future>
#include <thread>

namespace bench {

measurement compute_beside(environment& env, const contender& copy, int kernel_steps) {
  double seconds = 0;
  const auto compute = [&](std::size_t) {
    if (!env.device.emulated) seconds = time_compute_load(env.other_stream, kernel_steps);
  };
  const auto compute_while_copying = [&](std::size_t n) {
    // Destroying this promise stops the copies, also after an exception.
    std::promise<void> computed;
    const auto stop = computed.get_future();
    auto copies = std::async(std::launch::async, [&] {
      do {
        copy.run(0);
      } while (stop.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
    });
    {
      const auto ends_here = std::move(computed);
      compute(n);
    }
    copies.get();
  };
  const auto reported_seconds = [&] { return seconds; };
  return env.compare({{.name = "headrace",
                       .prepare = copy.prepare,
                       .run = compute_while_copying,
                       .verify = copy.verify,
                       .reported_seconds = reported_seconds},
                      {.name = "alone",
                       .run = compute,
                       .verify = [] { return true; },  // The load alone moves no bytes.
                       .reported_seconds = reported_seconds}},
                     {.rounds = 5});
}

measurement copy_beside_compute(environment& env, const contender& copy) {
  double seconds = 0;
  contender busy = copy;
  busy.reported_seconds = [&] { return seconds; };
  busy.run = [&](std::size_t n) {
    // Forty launches outlast the copy, even if each kernel of the copy waits for one of them.
    if (!env.device.emulated) queue_compute_load(env.other_stream, 40);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    seconds = seconds_of([&] { copy.run(n); });
    env.synchronize(env.other_stream);
  };
  contender idle = copy;
  idle.name = "idle";
  return env.compare({busy, idle}, {.rounds = 3});
}

}  // namespace bench
