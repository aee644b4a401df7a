find_package(benchmark REQUIRED)

add_executable(kernels_bench kernels.cpp)
target_link_libraries(kernels_bench PRIVATE yoke_kernels benchmark::benchmark)

add_executable(step_profile step_profile.cpp timed_device.cpp)
target_link_libraries(step_profile PRIVATE yoke_train)
