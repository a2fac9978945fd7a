/// Plays the profiler: NVTX loads this through NVTX_INJECTION64_PATH, and it prints each range.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cinttypes>
#include <cstdio>

namespace {

int print_range(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  return std::printf("range %s %" PRIu64 "\n", range->message.ascii, range->payload.ullValue);
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &count);
  *functions[NVTX_CBID_CORE2_DomainRangePushEx] =
      reinterpret_cast<NvtxFunctionPointer>(print_range);
  return 1;
}
