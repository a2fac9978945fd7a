// Loads a safetensors file into GPU memory, and writes the tensors' raw bytes to another file.
// Usage: 07_files model.safetensors raw.bin. Without a GPU, set HEADRACE_DEVICE=emulated.
#include <headrace/headrace.hpp>

#include <cstddef>
#include <cstdio>
#include <exception>
#include <vector>

namespace hr = headrace;

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fprintf(stderr, "usage: 07_files model.safetensors raw.bin\n");
    return 2;
  }
  const hr::safetensors weights(argv[1]);  // Checks the whole header.

  std::vector<hr::device_buffer> buffers;
  std::vector<hr::file_array> to_read;
  std::vector<hr::file_array> to_write;
  std::size_t total = 0;
  for (const hr::tensor_info& tensor : weights.tensors()) {
    void* const gpu = buffers.emplace_back(tensor.bytes).data();
    const hr::dtype type = tensor.type.value_or(hr::dtype::u8);
    const hr::view flat(gpu, type, {tensor.bytes / size_of(type)});
    to_read.push_back(weights.locate(tensor.name, flat));
    to_write.push_back({.memory = flat, .offset = total});
    total += tensor.bytes;
  }
  const hr::stream stream;
  hr::read(to_read, weights.source(), stream);  // All the tensors in one transfer.

  // Until `commit`, any old file of that name stays whole, even if this program is killed.
  hr::file raw = hr::file::replacing(argv[2], {.bytes = total});
  hr::write(raw, to_write, stream);
  raw.commit();
  std::printf("Moved %zu tensors, %zu bytes in all.\n", to_read.size(), total);
  return 0;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
