#include "common/json.hpp"
#include "doctor/output.hpp"

namespace doctor {
namespace {

using tools::json;

/// Null for what is unknown.
template <class Value>
json known(const Value& value) {
  return value == Value{} ? json() : json(value);
}

json known(const std::optional<int>& value) {
  return value ? json(*value) : json();
}

json series_json(const std::vector<by_threads>& values, const char* unit) {
  json list = json::array();
  for (const by_threads& each : values) {
    list.push_back({{"threads", each.threads}, {unit, each.value}});
  }
  return list;
}

json host_json(const host_facts& host) {
  return {{"name", host.name},
          {"cpu", known(host.cpu)},
          {"online_cpus", host.online_cpus},
          {"allowed_cpus", host.allowed_cpus},
          {"quota_cpus", known(host.quota_cpus)},
          {"usable_cpus", host.usable_cpus},
          {"packages", known(host.packages)},
          {"cores", known(host.cores)},
          {"numa_nodes", known(host.numa_nodes)},
          {"memory_bytes", host.memory_bytes},
          {"free_memory_bytes", host.free_memory_bytes},
          {"memory_limit_bytes", known(host.memory_limit_bytes)},
          {"huge_pages", known(host.huge_pages)},
          {"wsl", host.wsl},
          {"memcpy", series_json(host.copy_speed, "bytes_per_second")}};
}

json measured_json(const gpu_measurements& got) {
  json sizes = json::array();
  for (const size_speed& each : got.by_size) {
    sizes.push_back({{"bytes", each.bytes}, {"bytes_per_second", each.speed}});
  }
  return {{"verified", got.verified},
          {"bytes_per_second",
           {{"upload", got.upload},
            {"download", got.download},
            {"duplex", got.duplex},
            {"upload_under_load", known(got.upload_under_load)},
            {"pageable_upload", got.pageable_upload},
            {"pageable_download", got.pageable_download},
            {"fresh_download", got.fresh_download},
            {"headrace_upload", got.headrace_upload},
            {"headrace_download", got.headrace_download},
            {"near_upload", known(got.near_upload)},
            {"far_upload", known(got.far_upload)}}},
          {"by_size", sizes},
          {"efficient_bytes", size_reaching(got.by_size, 0.9)},
          {"overlap", {{"by_chunk", got.overlap_by_chunk}, {"by_stage", got.overlap_by_stage}}},
          {"calls", series_json(got.call_seconds, "seconds")}};
}

json gpu_json(const gpu_facts& gpu) {
  return {{"number", gpu.number},
          {"name", gpu.name},
          {"pci_address", gpu.pci_address},
          {"driver", known(gpu.driver)},
          {"copy_engines", gpu.copy_engines},
          {"numa_node", known(gpu.place.numa_node)},
          {"gpus_on_root_port", known(gpu.place.gpus_on_upstream)},
          {"pcie",
           {{"generation", known(gpu.pcie.generation)},
            {"width", known(gpu.pcie.width)},
            {"gpu_generation", known(gpu.pcie.gpu_generation)},
            {"gpu_width", known(gpu.pcie.gpu_width)}}},
          {"measured", gpu.failure.empty() ? measured_json(gpu.measured) : json()}};
}

}  // namespace

std::string report_json(const machine& facts, const std::vector<finding>& findings) {
  json gpus = json::array();
  for (const gpu_facts& gpu : facts.gpus) gpus.push_back(gpu_json(gpu));
  json found = json::array();
  for (const finding& each : findings) {
    found.push_back({{"id", each.id},
                     {"gpu", known(each.gpu)},
                     {"title", each.title},
                     {"evidence", each.evidence},
                     {"remedy", each.remedy}});
  }
  const json whole{{"format", 1},
                   {"rank", facts.rank ? json(facts.rank->rank) : json()},
                   {"findings", found},
                   {"not_examined", facts.missing},
                   {"host", host_json(facts.host)},
                   {"gpus", gpus}};
  return tools::json_text(whole, facts.rank ? -1 : 2) + "\n";
}

}  // namespace doctor
