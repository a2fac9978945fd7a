/// A driver of CUDA 11.8. The runtime asks it for its version, and goes no further.

// NOLINTNEXTLINE(readability-identifier-naming, misc-use-internal-linkage): the driver's own name
extern "C" int cuDriverGetVersion(int* version) {
  *version = 11080;
  return 0;
}
