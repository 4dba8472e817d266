# One library stands in for all of NVIDIA's, under each of their names. It is never installed.
find_package(Boost CONFIG REQUIRED COMPONENTS context)
set(folder ${PROJECT_BINARY_DIR}/emulation)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_test\\.cpp$")
if(NOT TARGET ortrain_nccl)
  list(FILTER sources EXCLUDE REGEX "/nccl\\.cpp$")
endif()
add_library(ortrain_emulation SHARED EXCLUDE_FROM_ALL ${sources})
target_link_libraries(ortrain_emulation PRIVATE ortrain_base Boost::context PkgConfig::xxhash ${CMAKE_DL_LIBS})
target_include_directories(ortrain_emulation SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR}
                           $<$<BOOL:${NCCL_INCLUDE_DIR}>:${NCCL_INCLUDE_DIR}>)
target_link_options(ortrain_emulation PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_options(ortrain_emulation PRIVATE -fopenmp-simd)
set_target_properties(ortrain_emulation PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} CXX_VISIBILITY_PRESET default)
set_property(SOURCE gpu.cpp modules.cpp nccl.cpp nvrtc.cpp runtime.cpp PROPERTY COMPILE_OPTIONS -O0)
set_property(SOURCE modules.cpp PROPERTY COMPILE_DEFINITIONS
             SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" CACHE_FOLDER="${folder}/kernels"
             HOST_COMPILER="${CMAKE_CXX_COMPILER}" OWN_FILE="${folder}/libortrain_emulation.so")
set_property(SOURCE nvrtc.cpp PROPERTY COMPILE_DEFINITIONS REAL_NVRTC="${CUDA_nvrtc_LIBRARY}")

file(MAKE_DIRECTORY ${folder})
foreach(name libcudart.so.13 libcublasLt.so.13 libcudnn.so.9 libnvrtc.so.13 libnccl.so.2)
  file(CREATE_LINK libortrain_emulation.so ${folder}/${name} SYMBOLIC)
endforeach()

ortrain_test(emulation SOURCES emulation_test.cpp USES ortrain_emulation ortrain_nvidia ortrain_runtime)
target_sources(emulation_test PRIVATE $<$<TARGET_EXISTS:ortrain_nccl>:${CMAKE_CURRENT_SOURCE_DIR}/nccl_test.cpp>)
add_dependencies(emulation_test ortrain_cuda)
set_property(SOURCE emulation_test.cpp PROPERTY COMPILE_DEFINITIONS EMULATION_FOLDER="${folder}")
set_tests_properties(emulation PROPERTIES
                     ENVIRONMENT "LD_LIBRARY_PATH=${folder};ORTRAIN_KERNEL_CACHE=${folder}/images")

ortrain_test(real_cudnn SOURCES real_cudnn_test.cpp USES ortrain_cases ortrain_runtime)
add_dependencies(real_cudnn_test ortrain_cuda)
