#include "copies/file/safetensors_header.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/fail.hpp"

namespace headrace::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::uint64_t most_header_bytes = 100'000'000;  // The format's own limit.
constexpr std::size_t most_dimensions = 64;
constexpr int most_levels = 16;

struct stored_type {
  std::string_view name;
  std::uint64_t bits;
  std::optional<dtype> type;
};

// NOLINTBEGIN(modernize-use-designated-initializers)
constexpr std::array<stored_type, 22> stored_types{{
    {"BOOL", 8, dtype::boolean}, {"U8", 8, dtype::u8},
    {"I8", 8, dtype::i8},        {"U16", 16, dtype::u16},
    {"I16", 16, dtype::i16},     {"U32", 32, dtype::u32},
    {"I32", 32, dtype::i32},     {"U64", 64, dtype::u64},
    {"I64", 64, dtype::i64},     {"F16", 16, dtype::f16},
    {"BF16", 16, dtype::bf16},   {"F32", 32, dtype::f32},
    {"F64", 64, dtype::f64},     {"C64", 64, dtype::c64},
    {"F8_E4M3", 8, {}},          {"F8_E5M2", 8, {}},
    {"F8_E8M0", 8, {}},          {"F8_E4M3FNUZ", 8, {}},
    {"F8_E5M2FNUZ", 8, {}},      {"F6_E2M3", 6, {}},
    {"F6_E3M2", 6, {}},          {"F4", 4, {}},
}};
// NOLINTEND(modernize-use-designated-initializers)

template <class... Words>
[[noreturn]] void refuse_file(const Words&... words) {
  fail(errc::invalid_file, words...);
}

/// Refuses the files that people most often mistake for safetensors.
void refuse_known_format(std::string_view start) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> signatures{{
      {"version https://git-lfs"sv, "a Git LFS pointer, and not the data; run `git lfs pull`"sv},
      {"PK\3\4"sv,
       "a zip archive, such as an .npz file or the pickle that torch.save writes; Headrace never "
       "unpickles, so load it with its own library, and save it as safetensors"sv},
      {"GGUF"sv, "a GGUF file, and no safetensors file"sv},
      {"\x93NUMPY"sv, "an .npy file, and no safetensors file"sv},
      {"<"sv, "HTML or XML, such as a server's error page; download it again"sv},
  }};
  for (const auto& [signature, meaning] : signatures) {
    if (start.starts_with(signature)) refuse_file("is ", meaning);
  }
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    refuse_file("is a pickle; Headrace never unpickles, so load it with its own library, and save ",
                "it as safetensors");
  }
}

/// Collects the header from the parser's events. No tree is built, and nothing recurses.
class header_reader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  safetensors_header header;

  bool null() override { return in_metadata() && level_ == 1 ? true : unexpected_value(); }
  bool boolean(bool /*value*/) override { return unexpected_value(); }
  bool number_integer(std::int64_t /*value*/) override { return unexpected_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return unexpected_value();
  }
  bool binary(binary_t& /*value*/) override { return unexpected_value(); }

  bool number_unsigned(std::uint64_t value) override {
    if (level_ != 3 || !has_numbers() || !std::in_range<std::int64_t>(value)) {
      return unexpected_value();
    }
    std::vector<std::int64_t>& numbers = field_ == shape ? next_.shape : offsets_;
    if (numbers.size() == most_dimensions) {
      refuse_entry("has over ", most_dimensions, " dimensions");
    }
    numbers.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (level_ == 2 && in_metadata()) {
      if (!header.metadata.try_emplace(key_, std::move(value)).second) {
        refuse_file("has the metadata key ", quoted_name(key_), " twice");
      }
      return true;
    }
    if (level_ != 2 || field_ != type) return unexpected_value();
    type_ = std::ranges::find(stored_types, value, &stored_type::name);
    if (type_ == stored_types.end()) refuse_entry("has the unknown dtype ", quoted_name(value));
    return true;
  }

  bool key(std::string& name) override {
    if (level_ == 1) {
      next_ = {.name = name};
      offsets_.clear();
      field_ = seen_ = 0;
      if (in_metadata() && std::exchange(has_metadata_, true)) refuse_entry("occurs twice");
    } else if (level_ == 2) {
      key_ = name;
      field_ = in_metadata() ? 0 : field_named(name);
      if ((seen_ & field_) != 0) refuse_entry("has ", quoted_name(name), " twice");
      seen_ |= field_;
    }
    return true;
  }

  bool start_object(std::size_t /*items*/) override { return enter(level_ < 2); }
  bool start_array(std::size_t /*items*/) override { return enter(level_ == 2 && has_numbers()); }
  bool end_array() override { return --level_ >= 0; }
  bool end_object() override {
    if (--level_ == 1 && !in_metadata()) add_tensor();
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*cause*/) override {
    refuse_file("has a header that is no valid JSON, at byte ", header_length_bytes + position - 1);
  }

 private:
  // The fields of a tensor's entry, as bits.
  static constexpr unsigned type = 1;
  static constexpr unsigned shape = 2;
  static constexpr unsigned offsets = 4;

  static unsigned field_named(std::string_view name) {
    if (name == "dtype") return type;
    if (name == "shape") return shape;
    return name == "data_offsets" ? offsets : 0;
  }

  [[nodiscard]] bool in_metadata() const { return next_.name == "__metadata__"; }
  [[nodiscard]] bool has_numbers() const { return field_ == shape || field_ == offsets; }

  template <class... Words>
  [[noreturn]] void refuse_entry(const Words&... words) const {
    refuse_file("has a bad header: ", quoted_name(next_.name), " ", words...);
  }

  bool enter(bool expected) {
    if (!expected) unexpected_value();
    if (++level_ > most_levels) refuse_entry("is nested more than ", most_levels, " deep");
    return true;
  }

  /// Accepts only the contents of a field that a later version of the format may have added.
  bool unexpected_value() const {  // NOLINT(modernize-use-nodiscard): it is called for its check
    if (level_ == 0) refuse_file("has a header that is no JSON object");
    if (level_ == 1) refuse_entry("is no JSON object");
    if (in_metadata()) refuse_entry("has a value for ", quoted_name(key_), " that is no string");
    if (field_ == type) refuse_entry("has a dtype that is no string");
    if (field_ != 0) refuse_entry("needs a list of whole numbers from 0 to 2^63 as its ", key_);
    return true;
  }

  void add_tensor() {
    if (seen_ != (type | shape | offsets)) refuse_entry("needs a dtype, a shape and data_offsets");
    if (offsets_.size() != 2 || offsets_[0] > offsets_[1]) {
      refuse_entry("needs a start and an end as its data_offsets");
    }
    // Extents of 0 are left out, so that an empty tensor's strides cannot overflow either.
    std::uint64_t bits = type_->bits;
    for (const std::int64_t extent : next_.shape) {
      if (__builtin_mul_overflow(bits, std::max<std::int64_t>(extent, 1), &bits) ||
          bits >> 59U != 0) {
        refuse_entry("has a shape that is larger than any memory");
      }
    }
    if (std::ranges::count(next_.shape, 0) != 0) bits = 0;
    next_.offset = static_cast<std::uint64_t>(offsets_[0]);
    next_.bytes = static_cast<std::uint64_t>(offsets_[1] - offsets_[0]);
    if (bits % 8 != 0 || bits / 8 != next_.bytes) {
      refuse_entry("has ", next_.bytes, " bytes, but its shape and dtype need ", bits / 8,
                   bits % 8 != 0 ? " and a fraction" : "");
    }
    next_.type_name = type_->name;
    next_.type = type_->type;
    header.tensors.push_back(std::exchange(next_, {}));
  }

  int level_ = 0;  // 1 within the header, 2 within a tensor's entry or the metadata.
  bool has_metadata_ = false;
  tensor_info next_;
  std::string key_;
  unsigned field_ = 0;
  unsigned seen_ = 0;
  decltype(stored_types)::const_iterator type_{};
  std::vector<std::int64_t> offsets_;
};

template <class Key>
std::vector<std::size_t> sorted_by(const std::vector<tensor_info>& tensors, const Key& key) {
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t index) { return key(tensors[index]); });
  return order;
}

/// The tensors must cover the bytes after the header exactly.
void check_coverage(const std::vector<tensor_info>& tensors, std::uint64_t data_bytes) {
  std::uint64_t end = 0;
  std::string_view previous;
  for (const std::size_t index :
       sorted_by(tensors, [](auto& each) { return std::pair(each.offset, each.bytes); })) {
    const tensor_info& next = tensors[index];
    if (next.offset < end) {
      refuse_file("has a bad header: ", quoted_name(previous), " and ", quoted_name(next.name),
                  " overlap");
    }
    if (next.offset > end) {
      refuse_file("has a bad header: no tensor has the ", next.offset - end, " bytes before ",
                  quoted_name(next.name));
    }
    end += next.bytes;
    previous = next.name;
  }
  if (end > data_bytes) {
    refuse_file("is cut short: its tensors need ", end, " bytes, and it has ", data_bytes);
  }
  if (end < data_bytes) refuse_file("has ", data_bytes - end, " bytes after its last tensor");
}

}  // namespace

std::size_t header_length(std::string_view start, std::uint64_t file_bytes) {
  if (start.empty()) refuse_file("is empty");
  std::uint64_t length = 0;
  for (std::size_t n = std::min(start.size(), header_length_bytes); n-- != 0;) {
    length = (length << 8U) | static_cast<unsigned char>(start[n]);
  }
  const std::size_t first = start.find_first_not_of(" \t\r\n", header_length_bytes);
  const bool has_object = first != std::string_view::npos && start[first] == '{';
  if (!has_object || length > most_header_bytes) refuse_known_format(start);
  if (first != std::string_view::npos && !has_object) {
    refuse_file("is no safetensors file: no JSON object follows its first 8 bytes");
  }
  if (start.size() >= header_length_bytes && length > most_header_bytes) {
    refuse_file("has a header of ", length, " bytes, and the limit is ", most_header_bytes);
  }
  if (file_bytes < header_length_bytes + length) {
    refuse_file("is cut short: it ends within its header, after ", file_bytes, " bytes");
  }
  return length;
}

safetensors_header parse_header(std::string_view text, std::uint64_t file_bytes) {
  header_reader reader;
  nlohmann::json::sax_parse(text, &reader);
  safetensors_header header = std::move(reader.header);
  std::vector<tensor_info>& tensors = header.tensors;

  const auto name_of = [&](std::size_t index) -> std::string_view { return tensors[index].name; };
  header.by_name = sorted_by(tensors, [](auto& each) { return std::string_view(each.name); });
  if (const auto twice = std::ranges::adjacent_find(header.by_name, {}, name_of);
      twice != header.by_name.end()) {
    refuse_file("has a bad header: ", quoted_name(name_of(*twice)), " occurs twice");
  }
  const std::uint64_t data_start = header_length_bytes + text.size();
  check_coverage(tensors, file_bytes - data_start);
  for (tensor_info& each : tensors) each.offset += data_start;
  return header;
}

std::string quoted_name(std::string_view name) {
  constexpr std::size_t most_bytes = 200;
  const nlohmann::json shown = name.substr(0, most_bytes);
  return shown.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) +
         (name.size() > most_bytes ? "..." : "");
}

}  // namespace headrace::detail
