#include "fuzz/fuzz.hpp"

#include <cstdint>
#include <map>

#include "common/text.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto target = [] {
    const std::map<std::string, void (*)(std::string_view)> targets{
        {"options", fuzz::options}, {"machine", fuzz::machine}, {"budget", fuzz::budget},
        {"trace", fuzz::trace},     {"spool", fuzz::spool},     {"safetensors", fuzz::safetensors}};
    const auto found = targets.find(tools::get_env("HEADRACE_FUZZ"));
    fuzz::require(found != targets.end(), "HEADRACE_FUZZ names a target");
    return found->second;
  }();
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
