/// The measurements of one GPU. Each has a budget of time, so a slow link gets fewer runs.
#pragma once

#include "doctor/facts.hpp"
#include "doctor/nvml.hpp"
#include "doctor/topology.hpp"
#include "doctor/traffic.hpp"

namespace doctor {

struct instruments {
  const host_facts& host;
  const topology& map;
  const memory_traffic& traffic;
  const nvml_gpu& nvml;
};

/// Fills in `measured` and `pcie`. The GPU must be the current one.
void measure_gpu(const instruments& with, gpu_facts& gpu);

}  // namespace doctor
