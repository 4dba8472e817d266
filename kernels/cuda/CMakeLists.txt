# The kernels that depend on no type or shape are compiled now, and the others by NVRTC from these headers.
file(GLOB headers CONFIGURE_DEPENDS device/*.cuh device/*.h)
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/fixed.fatbin)
add_custom_command(
  OUTPUT ${fatbin} DEPENDS device/fixed.cu ${headers}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++20 -ccbin ${CMAKE_CXX_COMPILER}
          -arch=compute_75 -code=sm_75,sm_80,sm_90,sm_100,sm_120,compute_75
          -Xptxas --warn-on-spills,--warn-on-local-memory-usage $<$<BOOL:${ORTRAIN_WERROR}>:-Werror=all-warnings>
          -I ${CMAKE_CURRENT_SOURCE_DIR}/device ${CMAKE_CURRENT_SOURCE_DIR}/device/fixed.cu -o ${fatbin}
  COMMAND_EXPAND_LISTS VERBATIM)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
foreach(header ${headers})
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND header_table "{\"${name}\", R\"header(${text})header\"},\n")
endforeach()
configure_file(embedded.cpp.in embedded.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp PROPERTIES OBJECT_DEPENDS ${fatbin})

# In place of NVIDIA's libraries, which it finds and loads as they are needed.
add_library(ortrain_nvidia STATIC libraries/import.cpp libraries/search.cpp)
target_link_libraries(ortrain_nvidia PUBLIC ortrain_base PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(ortrain_nvidia SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
ortrain_compile(ortrain_nvidia COLD)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
ortrain_plugin(cuda SOURCES ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp USES ortrain_nvidia PkgConfig::xxhash)
target_include_directories(ortrain_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
ortrain_compile(ortrain_cuda COLD)  # a steady step is a graph, which runs none of this

# gpu-check and all that it reads, laid out as in a checkout.
install(PROGRAMS ${PROJECT_SOURCE_DIR}/scripts/gpu-check DESTINATION share/ortrain/scripts)
foreach(file scripts/benchmarks/gpu_race.py scripts/benchmarks/exporting.py scripts/benchmarks/workloads.py
             testdata/digits/model.onnx testdata/digits/train.npz testdata/digits/README.md)
  cmake_path(GET file PARENT_PATH folder)
  install(FILES ${PROJECT_SOURCE_DIR}/${file} DESTINATION share/ortrain/${folder})
endforeach()
