// The header of a safetensors file, against what a plain JSON parser finds in it.
#include <nlohmann/json.hpp>

#include "copies/file/safetensors_header.hpp"
#include "fuzz/fuzz.hpp"

void fuzz::safetensors(std::string_view input) {
  using namespace headrace::detail;
  // The first byte is the size of the data, so that a mutation of the text needs no new length.
  if (input.empty()) return;
  const std::string_view text = input.substr(1);
  const std::uint64_t start = header_length_bytes + text.size();
  const std::uint64_t size = start + static_cast<unsigned char>(input[0]);
  const auto refused_properly = [](const auto& parse) {
    try {
      parse();
    } catch (const headrace::error& refusal) {
      require(refusal.code() == headrace::errc::invalid_file &&
                  std::string_view(refusal.what()).size() < 4096,
              "a refusal is short, and blames the file", refusal.what());
    }
  };
  refused_properly([&] {
    const std::size_t length = header_length(input.substr(0, signature_bytes), input.size());
    require(length <= input.size() - header_length_bytes, "the header is within the file");
  });
  refused_properly([&] {
    const safetensors_header header = parse_header(text, size);
    const auto tree = nlohmann::json::parse(text);
    require(tree.size() - tree.count("__metadata__") == header.tensors.size(), "no tensor is lost");
    std::string covered(size - start, 0);
    for (const headrace::tensor_info& each : header.tensors) {
      const nlohmann::json& entry = tree.at(each.name);
      require(entry.at("dtype") == std::string(each.type_name) && entry.at("shape") == each.shape &&
                  entry.at("data_offsets") ==
                      std::vector{each.offset - start, each.offset - start + each.bytes},
              "a tensor is as the text says");
      std::uint64_t bytes = each.type ? size_of(*each.type) : 0;
      for (const std::int64_t extent : each.shape) bytes *= static_cast<std::uint64_t>(extent);
      require(!each.type || bytes == each.bytes, "a tensor has the size of its shape");
      for (std::uint64_t n = 0; n < each.bytes; ++n) ++covered.at(each.offset - start + n);
    }
    require(covered == std::string(covered.size(), 1), "each byte belongs to one tensor");
  });
}
