# The toolchain file of scripts/cross-aarch64. ORTRAIN_LIBRARIES is the prefix that holds the libraries for aarch64.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-conda-linux-gnu-g++)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ORTRAIN_LIBRARIES)

# Programs come from this machine, and all else from the prefix.
set(CMAKE_FIND_ROOT_PATH ${ORTRAIN_LIBRARIES})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${ORTRAIN_LIBRARIES}/lib/pkgconfig)
set(PKG_CONFIG_USE_CMAKE_PREFIX_PATH OFF)

# A cross linker does not follow an RPATH to the libraries that those need in turn.
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${ORTRAIN_LIBRARIES}/lib)

# The binary is copied to a board as it is, and there finds its libraries in ../lib.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
