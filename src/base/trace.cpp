#include "base/trace.hpp"

#include <nvtx3/nvToolsExt.h>

namespace headrace::detail {
namespace {

nvtxDomainHandle_t domain() noexcept {
  static auto* const handle = nvtxDomainCreateA("headrace");
  return handle;
}

}  // namespace

trace_range::trace_range(const char* name, std::uint64_t bytes) noexcept {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
  attributes.payload.ullValue = bytes;
  nvtxDomainRangePushEx(domain(), &attributes);
}

trace_range::~trace_range() {
  nvtxDomainRangePop(domain());
}

}  // namespace headrace::detail
