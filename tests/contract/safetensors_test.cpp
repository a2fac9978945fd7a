/// The class `safetensors`. python/tests/test_load.py has the bad headers.
#include <array>
#include <string>
#include <vector>

#include "support/gpu.hpp"
#include "support/scratch_file.hpp"

namespace {

class Safetensors : public testing::Test {
 protected:
  static bytes contents() {
    const std::string header = R"({"w":{"dtype":"I16","shape":[2,3],"data_offsets":[2,14]},)"
                               R"("__metadata__":{"step":"7"},)"
                               R"("tiny":{"dtype":"F8_E5M2","shape":[2],"data_offsets":[0,2]}})";
    const std::array<std::uint64_t, 1> length{header.size()};
    const std::array<std::int16_t, 7> data{0x0908, 1, 2, 3, -4, -5, -6};
    bytes all;
    for (const byte_view part :
         {byte_view(std::as_bytes(std::span(length))), std::as_bytes(std::span(header)),
          byte_view(std::as_bytes(std::span(data)))}) {
      std::ranges::copy(part, std::back_inserter(all));
    }
    return all;
  }

  scratch_file scratch{contents()};
  hr::safetensors weights{scratch.path};
};

TEST_F(Safetensors, DescribesItsTensors) {
  ASSERT_EQ(weights.tensors().size(), 2);
  const hr::tensor_info& first = weights.tensors()[0];
  EXPECT_EQ(&first, weights.find("w"));
  EXPECT_EQ(first.type, hr::dtype::i16);
  EXPECT_EQ(first.shape, (std::vector<std::int64_t>{2, 3}));
  EXPECT_EQ(first.offset + first.bytes, weights.source().size());
  EXPECT_EQ(weights.find("tiny")->type_name, "F8_E5M2");
  EXPECT_EQ(weights.find("x"), nullptr);
  EXPECT_EQ(weights.metadata().at("step"), "7");
}

TEST_F(Safetensors, ReadsToTheGpuAndToTheHost) {
  const std::vector<float> expected{1, 2, 3, -4, -5, -6};
  guarded_device device(6 * sizeof(float));
  weights.read_async("w", {device.data(), hr::dtype::f32, {2, 3}}).wait();
  EXPECT_TRUE(device.holds(std::as_bytes(std::span(expected))));
  std::vector<float> flat(6);
  weights.read("w", flat);
  EXPECT_EQ(flat, expected);
  std::vector<std::uint8_t> raw(2);
  weights.read("tiny", raw);
  EXPECT_EQ(raw, (std::vector<std::uint8_t>{8, 9}));
}

TEST_F(Safetensors, RefusesWhatDoesNotMatch) {
  std::vector<float> host(6);
  using enum hr::errc;
  EXPECT_TRUE(throws(invalid_argument, R"(has no tensor "x")", [&] { weights.read("x", host); }));
  EXPECT_TRUE(throws(invalid_argument, "dst has shape (3, 2)",
                     [&] { weights.read("w", {host.data(), {3, 2}}); }));
  EXPECT_TRUE(
      throws(invalid_argument, "into u8", [&] { weights.read("tiny", {host.data(), {2}}); }));
  std::filesystem::resize_file(scratch.path, weights.source().size() - 1);
  EXPECT_TRUE(
      throws(invalid_file, "data.bin is cut short", [&] { hr::safetensors{scratch.path}; }));
}

}  // namespace
