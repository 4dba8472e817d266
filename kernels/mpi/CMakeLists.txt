# It binds to the launcher's MPI at run time, so none is needed to build it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
ortrain_plugin(mpi SOURCES ${sources} USES ${CMAKE_DL_LIBS})
target_compile_options(ortrain_mpi PRIVATE -fopenmp-simd)
