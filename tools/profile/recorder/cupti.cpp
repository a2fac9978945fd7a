#include "profile/recorder/cupti.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <stdexcept>

#include "profile/spool.hpp"

namespace profile {

void cupti_functions::check(CUptiResult result, const char* action) const {
  if (result == CUPTI_SUCCESS) return;
  const char* reason = "an unknown error";
  GetResultString(result, &reason);
  throw std::runtime_error(std::string("CUPTI could not ") + action + ": " + reason);
}

// NOLINTBEGIN(concurrency-mt-unsafe): the driver reads its variables here too
cupti_functions load_cupti() {
  void* library = dlopen(HEADRACE_CUPTI_NAME, RTLD_LAZY | RTLD_NOLOAD);
  const char* const path = std::getenv(cupti_variable);
  if (library == nullptr) library = dlopen(path != nullptr ? path : HEADRACE_CUPTI_NAME, RTLD_LAZY);
  if (library == nullptr) throw std::runtime_error(std::string("CUPTI is missing: ") + dlerror());

  const auto find = [library](const char* name) {
    void* const function = dlsym(library, name);
    if (function == nullptr) throw std::runtime_error(std::string("CUPTI has no ") + name);
    return function;
  };
  cupti_functions cupti;
#define HEADRACE_FIND(name) \
  cupti.name = reinterpret_cast<decltype(cupti.name)>(find("cupti" #name));
  HEADRACE_CUPTI_FUNCTIONS(HEADRACE_FIND)
#undef HEADRACE_FIND
  return cupti;
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace profile
