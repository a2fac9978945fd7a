/// What the kernel says of the host.
#pragma once

#include <filesystem>
#include <optional>

#include "doctor/facts.hpp"

namespace doctor {

/// All but the topology and the speeds. Tests pass a made-up `root`.
host_facts read_host(const std::optional<rank_facts>& rank,
                     const std::filesystem::path& root = "/");

}  // namespace doctor
