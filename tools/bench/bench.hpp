/// `headrace bench`.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace bench {

struct options {
  std::vector<std::string> groups;  ///< With no group and no case, `copy`, `shape` and `flow`.
  std::vector<std::string> cases;
  std::optional<std::string> device;
  std::optional<std::string> json;
  std::optional<std::string> file;
};

std::vector<std::string> group_names();
std::vector<std::string> case_names();

/// Returns whether every byte arrived intact.
bool run(const options& chosen);

}  // namespace bench
