# The manual is read when these tests run, so an edit of a page needs no build.
if(HEADRACE_SANITIZE)
  return()
endif()
set(_here ${CMAKE_CURRENT_SOURCE_DIR})

headrace_test(docs.chart COMMAND Python3::Interpreter ${_here}/chart_test.py)
if(HEADRACE_BUILD_TOOLS)
  headrace_test(docs.pages COMMAND Python3::Interpreter ${_here}/pages_test.py
    ENVIRONMENT HEADRACE_COMMAND=$<TARGET_FILE:headrace_cli>)
endif()

foreach(device emulated cuda)
  headrace_test(docs.cpp.${device} COMMAND Python3::Interpreter ${_here}/cpp_test.py
    ENVIRONMENT HEADRACE_DEVICE=${device} HEADRACE_LIBRARY=$<TARGET_FILE:headrace>
      CXX=${CMAKE_CXX_COMPILER} CUDACXX=${CMAKE_CUDA_COMPILER})
endforeach()

if(HEADRACE_BUILD_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  foreach(device emulated cuda)
    headrace_test(docs.python.${device} COMMAND ${Python_EXECUTABLE} ${_here}/python_test.py
      ENVIRONMENT HEADRACE_DEVICE=${device} PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  endforeach()
endif()
