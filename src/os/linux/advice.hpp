#pragma once

namespace headrace::detail {

inline constexpr int populate_write = 23;  ///< MADV_POPULATE_WRITE, which older headers lack.

}  // namespace headrace::detail
