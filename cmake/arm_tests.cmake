# The tests of the CPU's kernels alone, for the preset `arm`. They need no Arm library but the cross compiler's own:
# fmt and xxHash serve as headers, and GoogleTest is built from Debian's sources.
set(googletest /usr/src/googletest/googletest)
add_compile_definitions(FMT_HEADER_ONLY)
include_directories(src tests ${googletest}/include)

file(GLOB sources CONFIGURE_DEPENDS src/base/*.cpp src/tensor/*.cpp src/kernels/*.cpp src/kernels/card/*.cpp
     src/kernels/check/*.cpp src/kernels/dry/*.cpp)
list(FILTER sources EXCLUDE REGEX "/base/json\\.cpp$")
set_source_files_properties(src/base/hash.cpp PROPERTIES COMPILE_DEFINITIONS "XXH_STATIC_LINKING_ONLY;XXH_IMPLEMENTATION")
add_library(yoke_kernels STATIC ${sources})
add_subdirectory(src/kernels/cpu)

add_library(gtest STATIC ${googletest}/src/gtest-all.cc ${googletest}/src/gtest_main.cc)
target_include_directories(gtest PRIVATE ${googletest})

file(GLOB sources CONFIGURE_DEPENDS tests/kernels/*.cpp tests/support/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(gpu_[a-z_]*|timeline_test)\\.cpp$")
add_executable(kernels_test ${sources})
target_link_libraries(kernels_test PRIVATE yoke_kernels gtest)
set_source_files_properties(tests/support/support.cpp PROPERTIES COMPILE_DEFINITIONS
                            YOKE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Only the vector kernels keep their optimisation, which they ask for themselves.
set(CMAKE_CXX_FLAGS_RELEASE -O0)
target_precompile_headers(yoke_kernels PRIVATE cmake/common_headers.h)
target_precompile_headers(kernels_test PRIVATE cmake/common_headers.h <gtest/gtest.h>)

enable_testing()
add_test(NAME arm.fp32 COMMAND kernels_test --gtest_filter=*/portable_fp32)
add_test(NAME arm.bf16 COMMAND kernels_test --gtest_filter=*/portable_bf16)
add_test(NAME arm.device COMMAND kernels_test --gtest_filter=CpuDevice.*:Fp8.*:Grid.*)
# A filter that matches nothing would pass.
set_tests_properties(arm.fp32 arm.bf16 arm.device PROPERTIES FAIL_REGULAR_EXPRESSION "Running 0 tests" TIMEOUT 1200)
