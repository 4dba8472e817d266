cmake_minimum_required(VERSION 3.25)
project(ortrain VERSION 0.1.0 LANGUAGES CXX)

option(ORTRAIN_CUDA "Build the CUDA provider, if its toolkit is found" ON)
option(ORTRAIN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ORTRAIN_WERROR "Treat warnings as errors" OFF)
option(ORTRAIN_SANITIZE "Stop at the first bad memory access or undefined behaviour; needs Clang" OFF)
option(ORTRAIN_FUZZ "With ORTRAIN_SANITIZE, add libFuzzer's counters" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED)
find_package(flatbuffers REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
set(Iconv_IS_BUILT_IN OFF)  # glibc's would load each encoding from the user's system
find_package(Iconv REQUIRED)
find_package(libjpeg-turbo 3 REQUIRED)
find_package(libzip REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Parquet CONFIG)
find_package(PCRE2 CONFIG REQUIRED COMPONENTS 8BIT)
find_package(PkgConfig REQUIRED)
find_package(PNG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(utf8proc REQUIRED)
find_package(xbyak REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(sndfile REQUIRED IMPORTED_TARGET sndfile)
pkg_check_modules(soxr REQUIRED IMPORTED_TARGET soxr)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(images REQUIRED IMPORTED_TARGET libtiff-4>=4.5 libwebp libwebpdemux)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)
if(ORTRAIN_TESTS)
  find_package(Catch2 3 REQUIRED)
  enable_testing()
endif()

include(cmake/sanitizers.cmake)
include(cmake/folder.cmake)
include(cmake/schema.cmake)

# Each folder uses only those above it, and the linker holds it to that.
ortrain_folder(lib/base USES fmt::fmt PRIVATELY ${CMAKE_DL_LIBS})
set_property(SOURCE lib/base/plugin.cpp PROPERTY COMPILE_DEFINITIONS ${ortrain_plugin_symbol})
ortrain_folder(lib/options COLD USES ortrain_base)
ortrain_folder(lib/graph USES ortrain_base)
ortrain_folder(lib/ops COLD USES ortrain_graph TESTS_USE ortrain_autodiff ortrain_runtime)
ortrain_folder(lib/onnx COLD USES ortrain_ops
               PRIVATELY ONNX::onnx protobuf::libprotobuf absl::crc32c absl::strings
               TESTS_USE ONNX::onnx protobuf::libprotobuf ortrain_runtime)
ortrain_folder(lib/ort COLD USES ortrain_onnx PRIVATELY ONNX::onnx protobuf::libprotobuf)
ortrain_schema(ortrain_ort lib/ort/adapter.fbs)
ortrain_schema(ortrain_ort lib/ort/checkpoint.fbs)
set_property(SOURCE lib/ort/checkpoint_test.cpp PROPERTY COMPILE_DEFINITIONS TESTDATA="${PROJECT_SOURCE_DIR}/testdata")
ortrain_folder(lib/autodiff COLD USES ortrain_ops TESTS_USE ortrain_runtime)
ortrain_folder(lib/program USES ortrain_ops TESTS_USE ortrain_autodiff ortrain_runtime)
ortrain_folder(lib/memory USES ortrain_program TESTS_USE ortrain_reference)
ortrain_folder(kernels/reference USES ortrain_program)
ortrain_folder(kernels/cases COLD USES ortrain_program PRIVATELY ortrain_reference)
ortrain_folder(kernels/cpu SIMD USES ortrain_program
               PRIVATELY ortrain_reference hwy::hwy xbyak::xbyak
               TESTS_USE ortrain_cases ortrain_reference hwy::hwy)
# A fused multiply-add would round a value differently in each kernel that computes it.
target_compile_options(ortrain_cpu PRIVATE -ffp-contract=off)
if(ORTRAIN_SANITIZE)
  target_compile_options(ortrain_cpu PRIVATE -fno-sanitize=fuzzer-no-link)
  # It calls machine code of its own making, which has no signature before it for UBSan to read.
  set_property(SOURCE kernels/cpu/map.cpp PROPERTY COMPILE_OPTIONS -fno-sanitize=function)
endif()
add_subdirectory(kernels/mpi)
if(ORTRAIN_CUDA)
  include(cmake/cuda.cmake)
endif()
ortrain_folder(lib/runtime USES ortrain_memory PRIVATELY ortrain_reference ortrain_cpu
               TESTS_USE ortrain_autodiff ortrain_reference)
ortrain_folder(lib/transform COLD USES ortrain_autodiff ortrain_runtime TESTS_USE ortrain_reference)
ortrain_folder(lib/text USES ortrain_base
               PRIVATELY nlohmann_json::nlohmann_json PCRE2::8BIT utf8proc::utf8proc)
# Reading a tokenizer.json takes far longer to optimise than to run.
set_property(SOURCE lib/text/pipeline.cpp lib/text/bert_vocabulary.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
set_property(SOURCE lib/text/pipeline.cpp lib/text/bert_vocabulary.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
ortrain_folder(lib/jinja COLD USES ortrain_base
               PRIVATELY ortrain_text nlohmann_json::nlohmann_json utf8proc::utf8proc)
ortrain_folder(lib/formats USES ortrain_base
               PRIVATELY ortrain_text Iconv::Iconv libjpeg-turbo::turbojpeg libzip::zip
                         nlohmann_json::nlohmann_json PkgConfig::images PkgConfig::sndfile PkgConfig::xxhash
                         PNG::PNG ZLIB::ZLIB
               TESTS_USE libzip::zip ZLIB::ZLIB)
set_property(SOURCE lib/formats/npz_test.cpp PROPERTY COMPILE_DEFINITIONS TESTDATA="${PROJECT_SOURCE_DIR}/testdata")
ortrain_folder(lib/data USES ortrain_formats ortrain_jinja ortrain_options ortrain_text
               PRIVATELY Eigen3::Eigen nlohmann_json::nlohmann_json utf8proc::utf8proc PkgConfig::yaml
               TESTS_USE ZLIB::ZLIB)
ortrain_folder(lib/losses COLD USES ortrain_transform)
ortrain_folder(lib/metrics USES ortrain_data ortrain_losses)
ortrain_folder(lib/model COLD USES ortrain_onnx ortrain_losses ortrain_data
               PRIVATELY ortrain_ort nlohmann_json::nlohmann_json)
ortrain_folder(lib/tasks COLD USES ortrain_model PRIVATELY nlohmann_json::nlohmann_json)
ortrain_folder(lib/generate COLD USES ortrain_tasks PRIVATELY nlohmann_json::nlohmann_json)
ortrain_folder(lib/engine COLD USES ortrain_tasks ortrain_metrics)
ortrain_folder(lib/inputs COLD USES ortrain_engine)
ortrain_folder(lib/grad COLD USES ortrain_inputs ortrain_ort)
ortrain_folder(lib/recipe COLD USES ortrain_engine)
ortrain_folder(lib/checkpoint COLD USES ortrain_recipe ortrain_ort PRIVATELY nlohmann_json::nlohmann_json)
ortrain_folder(lib/train COLD USES ortrain_inputs ortrain_checkpoint)
ortrain_folder(lib/report COLD USES ortrain_train ortrain_grad
               PRIVATELY absl::crc32c absl::strings nlohmann_json::nlohmann_json protobuf::libprotobuf)
ortrain_folder(lib/commands COLD USES ortrain_report ortrain_generate)

add_subdirectory(lib/api)
add_subdirectory(apps/ortrain)
add_subdirectory(lib/soxr)
if(Parquet_FOUND)
  add_subdirectory(lib/parquet)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT ORTRAIN_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(python)
endif()
if(ORTRAIN_TESTS)
  add_subdirectory(fuzz)
endif()
include(cmake/install.cmake)
