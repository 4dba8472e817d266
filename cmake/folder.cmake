# The settings that all of the project's own code is compiled with.
add_library(ortrain_settings INTERFACE)
target_include_directories(ortrain_settings INTERFACE ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR})
target_compile_options(ortrain_settings INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wpedantic -Wno-missing-field-initializers -Wno-sign-compare -pthread
  $<$<BOOL:${ORTRAIN_WERROR}>:-Werror>>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # The language as it is on x86-64, where the tests run: char is signed, and a * b + c rounds twice. The notes
  # that are silenced are about calling code from before GCC 10.
  target_compile_options(ortrain_settings INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-fsigned-char -ffp-contract=off -Wno-psabi>)
endif()

# The paces at which code is compiled. COLD code runs before or between steps and never within one, and TEST code
# spends its time in the compiler rather than in itself.
set(ortrain_HOT_options -fPIC)
set(ortrain_COLD_options -fPIC $<$<CONFIG:Release>:-O1>)
set(ortrain_TEST_options -fPIC -O0)
if(ORTRAIN_SANITIZE)  # under which optimising takes most of the build
  list(APPEND ortrain_COLD_options -O0)
endif()

# Most of a file's compile time goes to these, so each pace has them precompiled. Not <chrono>: it brings
# <format>, whose templates GCC would then instantiate again for every file.
set(ortrain_common_headers
  <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional> <set> <span>
  <string> <unordered_map> <unordered_set> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/empty.cpp CONTENT "")
function(ortrain_precompile pace)
  add_library(ortrain_headers_${pace} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/generated/empty.cpp)
  target_link_libraries(ortrain_headers_${pace} PRIVATE ortrain_settings fmt::fmt)
  target_compile_options(ortrain_headers_${pace} PRIVATE ${ortrain_${pace}_options})
  target_precompile_headers(ortrain_headers_${pace} PRIVATE ${ortrain_common_headers} ${ARGN})
endfunction()

function(ortrain_compile target pace)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${ortrain_${pace}_options}>")
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ortrain_headers_${pace})
  endif()
endfunction()

ortrain_precompile(HOT)
ortrain_precompile(COLD)
if(ORTRAIN_TESTS)
  ortrain_precompile(TEST <random> <catch2/catch_test_macros.hpp> <catch2/matchers/catch_matchers_string.hpp>)
  target_link_libraries(ortrain_headers_TEST PRIVATE Catch2::Catch2)
  add_custom_target(tests)
endif()

# Makes the Catch2 program <name>_test.
function(ortrain_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name}_test EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ortrain_settings fmt::fmt ${arg_USES} Catch2::Catch2WithMain)
  ortrain_compile(${name}_test TEST)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(ORTRAIN_SANITIZE)  # under which these would take minutes
    set(filter "~[long]")
  endif()
  add_test(NAME ${name} COMMAND ${name}_test ${filter})
  add_dependencies(tests ${name}_test)
endfunction()

# Makes the library ortrain_<name> from a folder's sources, and <name>_test from its *_test.cpp files.
function(ortrain_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COLD;SIMD" "" "USES;PRIVATELY;TESTS_USE")
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  set(tests ${sources})
  list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
  list(FILTER tests INCLUDE REGEX "_test\\.cpp$")

  add_library(ortrain_${name} STATIC ${sources})
  target_link_libraries(ortrain_${name} PUBLIC ortrain_settings ${arg_USES} PRIVATE ${arg_PRIVATELY})
  if(arg_SIMD)  # whose flag no other folder's headers were precompiled with
    target_compile_options(ortrain_${name} PRIVATE -fopenmp-simd)
    target_precompile_headers(ortrain_${name} PRIVATE ${ortrain_common_headers})
  elseif(arg_COLD)
    ortrain_compile(ortrain_${name} COLD)
  else()
    ortrain_compile(ortrain_${name} HOT)
  endif()
  if(ORTRAIN_TESTS AND tests)
    ortrain_test(${name} SOURCES ${tests} USES ortrain_${name} ${arg_TESTS_USE})
  endif()
endfunction()

string(REPLACE "." "_" ortrain_plugin_symbol "ORTRAIN_PLUGIN_SYMBOL=ortrain_plugin_${PROJECT_VERSION}")

# Makes lib/ortrain/libortrain_<name>.so, which is loaded only on request (lib/base/plugin.h).
function(ortrain_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(ortrain_${name} MODULE ${arg_SOURCES})
  target_link_libraries(ortrain_${name} PRIVATE ortrain_program ${arg_USES})
  target_compile_definitions(ortrain_${name} PRIVATE ${ortrain_plugin_symbol})
  set_target_properties(ortrain_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ortrain)
  set_property(GLOBAL APPEND PROPERTY ORTRAIN_PLUGINS ortrain_${name})
endfunction()
