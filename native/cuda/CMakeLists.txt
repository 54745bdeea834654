# The CUDA device, as the object library `cuda_device`. The emulator compiles the same sources as C++.
file(GLOB_RECURSE CUDA_HOST_SOURCES CONFIGURE_DEPENDS *.cpp)

# Most of nvcc's time on a file goes to its headers, so the kernels of each folder are compiled as one file.
# CMake does that for CUDA only from 3.31.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/native *.cu)
foreach(file ${kernel_files})
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  list(APPEND units ${name})
  string(APPEND includes_${name} "#include \"${file}\"\n")
endforeach()
list(REMOVE_DUPLICATES units)
foreach(name ${units})
  file(CONFIGURE OUTPUT ${name}.cu CONTENT "${includes_${name}}")
  list(APPEND CUDA_KERNEL_SOURCES ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
endforeach()
set_source_files_properties(${CUDA_KERNEL_SOURCES} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(cuda_device OBJECT ${CUDA_KERNEL_SOURCES} ${CUDA_HOST_SOURCES})

if(ESPALIER_CUDA STREQUAL "emulated")
  set_source_files_properties(${CUDA_KERNEL_SOURCES} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++")
  target_include_directories(cuda_device BEFORE PRIVATE ../test/emulator/include)
  target_compile_options(cuda_device PRIVATE -Wno-unknown-pragmas)
  target_compile_definitions(cuda_device PUBLIC ESPALIER_EMULATED)
  target_link_libraries(cuda_device PUBLIC emulator)
  return()
endif()

# cuBLASLt is in the toolkit, or in a folder that CUBLAS_ROOT names, such as that of NVIDIA's Python wheel.
set(places ${CUBLAS_ROOT} ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT})
string(REGEX MATCH "^[0-9]+" major ${CMAKE_CUDA_COMPILER_VERSION})
find_path(CUBLAS_INCLUDE cublasLt.h HINTS ${places} ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
          PATH_SUFFIXES include REQUIRED)
find_library(CUBLAS_LT NAMES libcublasLt.so.${major} cublasLt HINTS ${places} ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES}
             PATH_SUFFIXES lib64 lib REQUIRED)
target_include_directories(cuda_device SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${CUBLAS_INCLUDE})
find_library(CUDA_RUNTIME cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
target_link_libraries(cuda_device PUBLIC ${CUBLAS_LT} ${CUDA_RUNTIME} ${CMAKE_DL_LIBS} rt)

# NCCL is optional, and is loaded on first use. NCCL_ROOT may name its folder.
cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH programs)
find_path(NCCL_INCLUDE nccl.h HINTS ${NCCL_ROOT} ${places} ${programs}/.. ${CUBLAS_ROOT}/../nccl PATH_SUFFIXES include)
find_library(NCCL_LIBRARY libnccl.so.2 HINTS ${NCCL_INCLUDE}/.. PATH_SUFFIXES lib64 lib)
if(NCCL_INCLUDE AND NCCL_LIBRARY)
  target_include_directories(cuda_device SYSTEM PRIVATE ${NCCL_INCLUDE})
  set_source_files_properties(nccl_group.cpp PROPERTIES COMPILE_DEFINITIONS ESPALIER_NCCL_LIBRARY="${NCCL_LIBRARY}")
endif()

# As on the CPU, a multiply-add is fused only where it is written.
list(JOIN HOST_FLAGS "," host_flags)
set(flags --expt-relaxed-constexpr -fmad=false -Xcompiler=${host_flags},-fvisibility=hidden)
if(ESPALIER_WERROR)
  list(APPEND flags -Werror=all-warnings)
endif()
target_compile_options(cuda_device PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
