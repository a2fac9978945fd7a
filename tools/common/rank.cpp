#include "common/rank.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/files.hpp"
#include "common/text.hpp"

namespace tools {

std::optional<rank_facts> read_rank() {
  const auto number = [](const char* name) {
    const std::int64_t value = leading_number(variable(name)).value_or(0);
    return static_cast<int>(std::clamp<std::int64_t>(value, 0, 1'000'000'000));
  };
  using names = std::array<const char*, 3>;
  for (const auto& [rank, local, locals] :
       {names{"RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
        names{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
        names{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
        names{"PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
        names{"SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"}}) {
    if (variable(local).empty() || number(locals) == 0) continue;
    // A step of one task in all is a shell or a script.
    if (std::string_view(locals).starts_with("SLURM") && variable(locals) == "1") break;
    return rank_facts{
        .rank = number(rank), .local_rank = number(local), .local_ranks = number(locals)};
  }
  return {};
}

std::string file_of_rank(const std::string& path) {
  const auto rank = read_rank();
  std::error_code missing;
  std::filesystem::path own(path);
  if (!rank || !own.has_filename() || is_stream(path) || is_directory(own, missing)) return path;
  return own.replace_extension(std::to_string(rank->rank) + own.extension().string());
}

}  // namespace tools
