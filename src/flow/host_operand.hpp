/// The checks that a pipeline's and a job's arrays share.
#pragma once

#include <cstddef>
#include <string>

#include "base/fail.hpp"
#include "transfer/request.hpp"

namespace headrace::detail {

inline std::string operand_name(std::size_t nth) {
  return "operand " + std::to_string(nth);
}

/// Describes an array's first byte, and refuses GPU memory.
inline memory_facts check_host_operand(std::size_t nth, const void* data, std::size_t bytes) {
  const std::string name = operand_name(nth);
  const memory_facts facts = check_side(name.c_str(), data, bytes);
  if (facts.kind == memory_kind::device) {
    fail(errc::invalid_argument, name,
         " is GPU memory; let the launch callback capture it instead");
  }
  return facts;
}

}  // namespace headrace::detail
