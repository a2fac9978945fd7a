#pragma once

#include <array>
#include <ostream>

#include "support/gpu.hpp"

/// A way to make the same copy. All of them must give the same bytes.
struct route {
  const char* name;
  bool async = false;
  bool kernels = true;
  std::size_t pinned_budget_bytes = 8 * MiB;

  [[nodiscard]] hr::engine make_engine() const {
    return hr::engine({.pinned_budget_bytes = pinned_budget_bytes});
  }

  /// Copies, and waits for an asynchronous copy.
  template <class... Arguments>
  void copy(hr::engine& engine, const Arguments&... arguments) const {
    if (async) {
      engine.copy_async(arguments...).wait();
    } else {
      engine.copy(arguments...);
    }
  }

  friend std::ostream& operator<<(std::ostream& out, const route& way) { return out << way.name; }
};

inline constexpr std::array all_routes{
    route{.name = "blocking"},
    route{.name = "async", .async = true},
    route{.name = "no_kernels", .kernels = false},
    route{.name = "async_no_kernels", .async = true, .kernels = false},
    route{.name = "no_staging", .async = true, .pinned_budget_bytes = 0},
};

class by_route : public testing::TestWithParam<route> {
 protected:
  hr::engine engine = GetParam().make_engine();
  hr::stream stream;
};

#define FOR_ALL_ROUTES(suite)                                      \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(all_routes), \
                           testing::PrintToStringParamName())
