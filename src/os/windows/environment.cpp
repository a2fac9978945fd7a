#include "os/environment.hpp"

#include <windows.h>

#include <filesystem>

namespace headrace::detail {

/// `getenv` would miss a variable that the program has set through another C runtime.
std::optional<std::string> environment(const char* name) {
  const std::wstring key = std::filesystem::path(name).wstring();
  std::wstring value(GetEnvironmentVariableW(key.c_str(), nullptr, 0), L'\0');
  const DWORD size =
      GetEnvironmentVariableW(key.c_str(), value.data(), static_cast<DWORD>(value.size()));
  if (size == 0 || size >= value.size()) return {};
  value.resize(size);
  return std::filesystem::path(value).string();  // With mingw, a path's string is UTF-8.
}

}  // namespace headrace::detail
