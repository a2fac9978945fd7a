# The parts of the command that only Windows has.
headrace_embed_kernels(common/kernels.cu kernel_image.cpp tools)
target_sources(tool_cuda PRIVATE common/windows/cuda_runtime.cpp kernel_image.cpp)
target_include_directories(tool_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_sources(headrace_cli PRIVATE cli/headrace.rc)
# <windows.h> defines macros such as `far` and `small`, which must not reach other files.
set_source_files_properties(common/windows/system.cpp doctor/windows/host.cpp doctor/windows/topology.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
