/// Each target takes any bytes, and aborts if one of its promises is broken.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace fuzz {

void options(std::string_view input);
void machine(std::string_view input);
void budget(std::string_view input);
void trace(std::string_view input);
void safetensors(std::string_view input);
void spool(std::string_view input);

inline void require(bool holds, const char* promise, const std::string& detail = "") {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n%s\n", promise, detail.c_str());
  std::abort();
}

/// An empty value counts as unset.
inline void set_variable(const char* name, std::string_view value) {
  setenv(name, std::string(value).c_str(), 1);  // NOLINT(concurrency-mt-unsafe): on one thread
}

}  // namespace fuzz
