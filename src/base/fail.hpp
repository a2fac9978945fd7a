#pragma once

#include <headrace/error.hpp>

#include <locale>
#include <sstream>

namespace headrace::detail {

/// Throws an `error` whose message is the parts in a row. `api_call` adds the operation's name.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(errc code, const Parts&... parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());
  (message << ... << parts);
  throw error(code, message.str());
}

}  // namespace headrace::detail
