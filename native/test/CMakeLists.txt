file(GLOB REFERENCE_SOURCES CONFIGURE_DEPENDS ../ops/reference/*.cpp)
file(GLOB TEST_SOURCES CONFIGURE_DEPENDS *.cpp)
add_executable(native_tests ${TEST_SOURCES})
target_compile_options(native_tests PRIVATE -O1)
add_library(reference OBJECT ${REFERENCE_SOURCES})

# A cross build has no GoogleTest library for its target, so it compiles one from source.
if(GOOGLETEST_SOURCE_DIR)
  set(CMAKE_UNITY_BUILD OFF)
  add_subdirectory(${GOOGLETEST_SOURCE_DIR} googletest EXCLUDE_FROM_ALL)
  target_compile_options(gtest PRIVATE -O0)
  set(GTEST_MAIN gtest_main)
else()
  find_package(GTest REQUIRED)
  set(GTEST_MAIN GTest::gtest_main)
endif()
link_engine(native_tests reference ${GTEST_MAIN})

if(ESPALIER_CUDA)
  file(GLOB CUDA_TEST_SOURCES CONFIGURE_DEPENDS cuda/*.cpp)
  add_library(cuda_cases OBJECT ${CUDA_TEST_SOURCES} cases.cpp side.cpp adapter_kernels_test.cpp adapter_test.cpp
              expert_kernels_test.cpp experts_test.cpp memory_test.cpp model_test.cpp per_head_test.cpp
              ranks_test.cpp vision_test.cpp)
  # Two files in all, since a name may be used both in this folder and in cuda/. The sanitizers are for the code
  # under test, and would double the time that these take to compile.
  set_target_properties(cuda_cases PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP UNSANITIZED ON)
  set_source_files_properties(${CUDA_TEST_SOURCES} PROPERTIES UNITY_GROUP cuda)
  set_source_files_properties(${TEST_SOURCES} PROPERTIES UNITY_GROUP shared)
  target_compile_options(cuda_cases PRIVATE -O1)
  target_include_directories(cuda_cases SYSTEM PRIVATE $<TARGET_PROPERTY:cuda_device,INCLUDE_DIRECTORIES>)
  target_link_libraries(cuda_cases PRIVATE cuda_device ${GTEST_MAIN})
  add_executable(cuda_tests)
  # The cases come last, so that the linker keeps the sanitized copy of each inline function.
  link_cuda(cuda_tests reference cuda_cases ${GTEST_MAIN})
endif()
