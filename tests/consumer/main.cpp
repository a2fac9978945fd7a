#include <headrace/headrace.hpp>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

namespace {

/// Merely loading the library must start no thread and load no driver.
bool untouched_by_loading() {
  const std::filesystem::directory_iterator threads("/proc/self/task");
  std::ifstream maps("/proc/self/maps");
  const std::string mapped(std::istreambuf_iterator<char>(maps), {});
  return std::distance(threads, {}) == 1 && mapped.find("libcuda") == std::string::npos;
}

bool round_trips() {
  std::vector<int> sent(1'000'000);
  std::vector<int> received(sent.size());
  std::iota(sent.begin(), sent.end(), 1);
  const headrace::stream stream;
  headrace::device_buffer device(sent.size() * sizeof(int));
  headrace::copy(device.data(), sent.data(), device.size(), stream);
  headrace::copy_async(received.data(), device.data(), device.size(), stream).wait();
  return received == sent;
}

}  // namespace

int main() try {
  const bool passed = untouched_by_loading() && round_trips();
  std::cout << (passed ? "consumer passed\n" : "consumer FAILED\n");
  return passed ? 0 : 1;
} catch (const headrace::error& problem) {
  std::cout << problem.what() << '\n';
  return problem.code() == headrace::errc::no_device ? 3 : 1;
}
