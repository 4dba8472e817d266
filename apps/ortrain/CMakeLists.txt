file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp)
add_executable(ortrain ${sources})
target_link_libraries(ortrain PRIVATE ortrain_commands ortrain_cases CLI11::CLI11 nlohmann_json::nlohmann_json
                      spdlog::spdlog tomlplusplus::tomlplusplus utf8proc::utf8proc)

set(built_with "\"${CMAKE_CXX_COMPILER_ID} C++ ${CMAKE_CXX_COMPILER_VERSION}\"")
foreach(package ONNX Protobuf flatbuffers hwy xbyak libzip ZLIB libjpeg-turbo PNG PCRE2 utf8proc xxhash
        sndfile soxr Eigen3 nlohmann_json tomlplusplus CLI11 fmt spdlog)
  if(NOT ${package}_VERSION)  # as older CMake's own modules name it
    set(${package}_VERSION ${${package}_VERSION_STRING})
  endif()
  if(${package}_FOUND)  # Xbyak is for x86-64 alone
    string(APPEND built_with ",\"${package} ${${package}_VERSION}\"")
  endif()
endforeach()
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS
             ORTRAIN_VERSION="${PROJECT_VERSION}" "ORTRAIN_BUILT_WITH=${built_with}")

# Flags and printing take far longer to optimise than to run.
ortrain_compile(ortrain COLD)
set_source_files_properties(parser.cpp toml.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
