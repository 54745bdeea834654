# Stands in for the CUDA runtime and cuBLASLt, so that the CUDA device's own sources run on the CPU.
file(GLOB EMULATOR_SOURCES CONFIGURE_DEPENDS *.cpp)
add_library(emulator STATIC ${EMULATOR_SOURCES})
target_include_directories(emulator PUBLIC include)
target_link_libraries(emulator PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Without the instruction, each fmaf in a kernel is a call to the C library, for the same result.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_CROSSCOMPILING)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"fma\"); }" HOST_HAS_FMA)
  if(HOST_HAS_FMA)
    target_compile_options(emulator PUBLIC -mfma)
  endif()
endif()

# The emulator checks every address that it is given, so only the kernels pay for the sanitizers' checks.
if(ESPALIER_SANITIZERS MATCHES "address")
  set_target_properties(emulator PROPERTIES UNSANITIZED ON)
  target_compile_definitions(emulator PRIVATE EMULATOR_ASAN)
endif()

if(ESPALIER_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB EMULATOR_TEST_SOURCES CONFIGURE_DEPENDS tests/*.cpp)
  add_executable(emulator_tests ${EMULATOR_TEST_SOURCES})
  target_include_directories(emulator_tests BEFORE PRIVATE include)
  target_compile_options(emulator_tests PRIVATE -O0)
  target_link_libraries(emulator_tests PRIVATE emulator GTest::gtest_main)
endif()
