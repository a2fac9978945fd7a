/// What conversions and array copies should give, worked out the slow and obvious way, with none of
/// the library's code.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "support/bytes.hpp"

using hr::dtype;

inline constexpr std::array integer_types{dtype::u8,  dtype::i8,  dtype::u16, dtype::i16,
                                          dtype::u32, dtype::i32, dtype::u64, dtype::i64};
inline constexpr std::array real_types{
    dtype::boolean, dtype::u8,  dtype::i8,  dtype::u16,  dtype::i16, dtype::u32, dtype::i32,
    dtype::u64,     dtype::i64, dtype::f16, dtype::bf16, dtype::f32, dtype::f64};

struct change {
  dtype from = dtype::u8;
  dtype to = dtype::u8;
  double scale = 1;
  double offset = 0;
};
std::ostream& operator<<(std::ostream& out, const change& how);

/// Converts dense elements.
bytes converted(byte_view elements, const change& how);

/// Every value of a type of up to 16 bits. Of a wider one: those at and around the limits of each
/// type and the ties of each float format, and some random ones.
bytes telling_values(dtype type);

/// Calls `visit` with each element's offset in bytes under both sets of strides, in row-major
/// order.
void for_each_element(const std::vector<std::int64_t>& shape, const std::vector<std::int64_t>& left,
                      const std::vector<std::int64_t>& right,
                      const std::function<void(std::int64_t, std::int64_t)>& visit);

template <class T>
bytes bytes_of(const std::vector<T>& values) {
  const byte_view raw = std::as_bytes(std::span(values));
  return {raw.begin(), raw.end()};
}
