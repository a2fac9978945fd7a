# The library needs the toolkit's headers alone. The tools and tests also need its compiler.

# scripts/setup puts a toolkit here on a machine that has none.
set(_fetched ${PROJECT_SOURCE_DIR}/.deps/cuda)
find_program(HEADRACE_NVCC nvcc
  HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ${_fetched} ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
  set(HEADRACE_NVCC ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(HEADRACE_NVCC $ENV{CUDACXX})
endif()
if(NOT HEADRACE_NVCC)
  message(FATAL_ERROR "Headrace needs a CUDA toolkit, 12.0 or later, to build. Set CUDAToolkit_ROOT "
    "to one, or run ${PROJECT_SOURCE_DIR}/scripts/setup to fetch one.")
endif()

if(HEADRACE_BUILD_TOOLS OR HEADRACE_BUILD_TESTS)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Machine code for everything from sm_75 that this compiler knows, and PTX for what comes later.
    execute_process(COMMAND ${HEADRACE_NVCC} --list-gpu-code OUTPUT_VARIABLE _codes
      COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "[0-9]+" _codes "${_codes}")
    list(REMOVE_DUPLICATES _codes)
    list(SORT _codes COMPARE NATURAL)
    list(FILTER _codes INCLUDE REGEX "^(7[5-9]|[89][0-9]|[0-9][0-9][0-9])$")
    list(TRANSFORM _codes APPEND -real)
    set(CMAKE_CUDA_ARCHITECTURES ${_codes} 75-virtual CACHE STRING "GPUs to build kernels for")
  endif()
  set(CMAKE_CUDA_COMPILER ${HEADRACE_NVCC})
  enable_language(CUDA)
  # CMake 3.25 does not know this standard for CUDA, so it is passed by hand.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>")
elseif(NOT CUDAToolkit_ROOT)
  file(REAL_PATH ${HEADRACE_NVCC} _nvcc)
  cmake_path(GET _nvcc PARENT_PATH _bin)
  cmake_path(GET _bin PARENT_PATH CUDAToolkit_ROOT)
endif()

find_package(CUDAToolkit 12.0 REQUIRED)
