# libortrain, the only library that is installed. It holds the folders above it, and exports none of them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
add_library(ortrain_api SHARED ${sources})
add_library(ortrain::ortrain ALIAS ortrain_api)
ortrain_compile(ortrain_api COLD)
target_sources(ortrain_api PUBLIC FILE_SET HEADERS FILES ortrain/ortrain.h ortrain/c_api.h)
target_compile_features(ortrain_api PUBLIC cxx_std_20)
target_link_libraries(ortrain_api PRIVATE ortrain_commands)
set_property(SOURCE boundary.cpp PROPERTY COMPILE_DEFINITIONS ORTRAIN_VERSION="${PROJECT_VERSION}")

# It stays loaded, since the pool's idle threads and protobuf's tables of messages would outlive it.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(ortrain_api PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
# Its RPATH finds its own libraries, but a linker with a sysroot, such as conda's, would not follow that.
target_link_options(ortrain_api INTERFACE LINKER:--allow-shlib-undefined)
set_target_properties(ortrain_api PROPERTIES
  OUTPUT_NAME ortrain EXPORT_NAME ortrain DEFINE_SYMBOL "" LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(ORTRAIN_TESTS)
  ortrain_test(api SOURCES api_test.cpp USES ortrain_api)
  set_property(SOURCE api_test.cpp PROPERTY COMPILE_DEFINITIONS TESTDATA="${PROJECT_SOURCE_DIR}/testdata")
endif()
