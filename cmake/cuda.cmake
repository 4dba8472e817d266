# The cuda and nccl plugins, and the emulation that they are tested on, where their libraries are installed.
option(ORTRAIN_REQUIRE_CUDA "Fail, where a plugin for NVIDIA's GPUs would be left out" $ENV{ORTRAIN_REQUIRE_CUDA})
function(ortrain_leave_out what needs)
  if(ORTRAIN_REQUIRE_CUDA)
    message(FATAL_ERROR "ORTRAIN_REQUIRE_CUDA is on, and ${what} needs ${needs}. Set CUDAToolkit_ROOT to where "
                        "that is installed, or build under .ci/with-cuda, which installs it.")
  endif()
  message(STATUS "Leaving out ${what}, which needs ${needs}")
endfunction()

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  cmake_path(SET beside NORMALIZE ${CUDAToolkit_NVCC_EXECUTABLE}/../..)  # where conda puts these
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${beside}/include)
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} ${beside}/lib)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${beside}/include)
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ${beside}/lib)
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  ortrain_leave_out("the CUDA provider" "the CUDA 13 toolkit and cuDNN 9")
  return()
endif()

add_subdirectory(kernels/cuda)
set(plugins ortrain_cuda)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  ortrain_plugin(nccl SOURCES kernels/nccl/nccl_plugin.cpp kernels/nccl/watcher.cpp USES ortrain_nvidia)
  target_include_directories(ortrain_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  ortrain_compile(ortrain_nccl COLD)
  list(APPEND plugins ortrain_nccl)
else()
  ortrain_leave_out("the plugin for several GPUs" "NCCL")
endif()

# The plugins' run path is among the places where they look for the libraries, unless a package replaces it.
foreach(library ${CUDA_cudart_LIBRARY} ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
  if(library)
    cmake_path(GET library PARENT_PATH folder)
    set_property(TARGET ${plugins} APPEND PROPERTY INSTALL_RPATH ${folder})
  endif()
endforeach()
# CMake would pad one that it has to rewrite with empty entries, which stand for the working folder.
set_property(TARGET ${plugins} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
if(NOT ORTRAIN_SANITIZE)  # whose own symbols are the program's
  # So that a call that lacks its IMPORT fails the build, and not the run.
  set_property(TARGET ${plugins} APPEND PROPERTY LINK_OPTIONS LINKER:--no-undefined)
endif()

if(ORTRAIN_TESTS)
  add_subdirectory(kernels/emulation)
endif()
