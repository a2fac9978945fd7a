#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::detail {

/// Reads /proc and /sys. Tests set `root` to a folder with imitations of them.
struct system_files {
  std::string root;

  [[nodiscard]] std::optional<std::string> read(const std::string& path) const;
};

/// The folders of the process's control groups and of their ancestors, the innermost first. Of the
/// hierarchies of version 1, it has those whose controllers' names contain `controller`.
std::vector<std::string> cgroup_folders(const system_files& files, std::string_view controller);

std::vector<std::string_view> split(std::string_view text, char separator);

/// Parses Linux's list format, as in "0-3,8". Empty if the text is malformed.
std::vector<int> parse_cpu_list(std::string_view text);

}  // namespace headrace::detail
