#include <algorithm>
#include <array>
#include <utility>

#include <headrace/safetensors.hpp>

#include "copies/file/safetensors_header.hpp"
#include "driver/api_call.hpp"
#include "plan/checked_array.hpp"

namespace headrace {
namespace detail {
namespace {

std::string read_text(const file& from, std::uint64_t offset, std::size_t bytes) {
  std::string text(bytes, '\0');
  from.read(text.data(), offset, bytes);
  return text;
}

safetensors_header read_header(const file& from) {
  const std::uint64_t size = from.size();
  try {
    const std::size_t length =
        header_length(read_text(from, 0, std::min<std::uint64_t>(size, signature_bytes)), size);
    return parse_header(read_text(from, header_length_bytes, length), size);
  } catch (const error& cause) {
    if (cause.code() != errc::invalid_file) throw;
    fail(cause.code(), from.path().string(), " ", cause.what());
  }
}

}  // namespace
}  // namespace detail

using namespace detail;

safetensors::safetensors(const std::filesystem::path& path) : safetensors(file(path)) {}

safetensors::safetensors(file opened) : file_(std::move(opened)) {
  safetensors_header header = named_call("safetensors", [this] { return read_header(file_); });
  tensors_ = std::move(header.tensors);
  by_name_ = std::move(header.by_name);
  metadata_ = std::move(header.metadata);
}

const tensor_info* safetensors::find(std::string_view name) const noexcept {
  const auto name_of = [this](std::size_t index) -> std::string_view {
    return tensors_[index].name;
  };
  const auto found = std::ranges::lower_bound(by_name_, name, {}, name_of);
  return found != by_name_.end() && name_of(*found) == name ? &tensors_[*found] : nullptr;
}

file_array safetensors::locate(std::string_view name, const view& dst) const {
  return named_call("safetensors", [&]() -> file_array {
    const tensor_info* const tensor = find(name);
    if (tensor == nullptr) {
      fail(errc::invalid_argument, file_.path().string(), " has no tensor ", quoted_name(name));
    }
    if (!tensor->type && dst.type() != dtype::u8) {
      fail(errc::invalid_argument, quoted_name(name), " is ", tensor->type_name,
           ", which is not converted; read its bytes into u8");
    }
    const dtype type = tensor->type.value_or(dtype::u8);
    const std::uint64_t elements = tensor->bytes / size_of(type);
    const bool is_flat = dst.shape().size() == 1 && std::cmp_equal(dst.shape()[0], elements);
    const bool shares_bytes = !tensor->type && !tensor->type_name.starts_with("F8");
    if (!is_flat && (shares_bytes || !std::ranges::equal(dst.shape(), tensor->shape))) {
      fail(errc::invalid_argument, "dst has shape ", to_text(dst.shape()), "; give it ",
           shares_bytes ? "" : "the shape of the tensor, or ", "one dimension for the ", elements,
           shares_bytes ? " bytes of " : " elements of ", quoted_name(name));
    }
    return {
        .memory = dst, .offset = tensor->offset, .type = type, .byte_order = std::endian::little};
  });
}

void safetensors::read(std::string_view name, const view& dst, stream_ref stream) const {
  headrace::read(std::array{locate(name, dst)}, file_, stream);
}

transfer safetensors::read_async(std::string_view name, const view& dst, stream_ref stream) const {
  return headrace::read_async(std::array{locate(name, dst)}, file_, stream);
}

}  // namespace headrace
