add_library(ortrain_readers STATIC EXCLUDE_FROM_ALL model.cpp readers.cpp)
target_link_libraries(ortrain_readers PUBLIC ortrain_report)
ortrain_compile(ortrain_readers COLD)

ortrain_test(readers SOURCES readers_test.cpp USES ortrain_readers)
set_property(SOURCE readers_test.cpp PROPERTY COMPILE_DEFINITIONS TESTDATA="${PROJECT_SOURCE_DIR}/testdata")

# Any compiler can check its sources, but only scripts/fuzz can link it.
add_executable(fuzzer EXCLUDE_FROM_ALL main.cpp mutate.cpp)
target_link_libraries(fuzzer PRIVATE ortrain_readers ONNX::onnx protobuf::libprotobuf)
target_compile_options(fuzzer PRIVATE -O0 -fno-sanitize=all)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
