/// `headrace doctor`.
#pragma once

#include <optional>
#include <string>

namespace doctor {

struct options {
  std::optional<int> device;  ///< Default: a rank's own GPU, or else each in turn.
  std::optional<std::string> json;
};

void run(const options& chosen);

}  // namespace doctor
