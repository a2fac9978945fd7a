# Sets HEADRACE_JSON_INCLUDE to the headers of nlohmann-json, which are compiled into the library.
set(_fetched ${PROJECT_SOURCE_DIR}/.deps/include)
find_path(HEADRACE_JSON_INCLUDE nlohmann/json.hpp PATHS ${_fetched})
if(NOT HEADRACE_JSON_INCLUDE)
  # Whoever uses pip or FetchContent has no checkout in which to run scripts/setup.
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/fetch headers)
  find_path(HEADRACE_JSON_INCLUDE nlohmann/json.hpp PATHS ${_fetched})
endif()
if(NOT HEADRACE_JSON_INCLUDE)
  message(FATAL_ERROR "Headrace needs the headers of nlohmann-json. Install them (on Debian and "
    "Ubuntu, nlohmann-json3-dev), or name their folder with -DHEADRACE_JSON_INCLUDE=FOLDER.")
endif()
