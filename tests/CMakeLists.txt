find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# Tests are many and short-lived: compile time matters more than their own speed.
yoke_precompiled_library(test_headers <gmock/gmock.h>)
target_compile_options(test_headers PRIVATE -O0)
target_link_libraries(test_headers PRIVATE GTest::gmock)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC yoke_base GTest::gmock GTest::gtest_main rapidcheck)
set_source_files_properties(support/support.cpp PROPERTIES COMPILE_DEFINITIONS
                            YOKE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# One test program for each folder: yoke_tests(FOLDER LIBRARIES...).
include(GoogleTest)
function(yoke_tests name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /thread_ranks.cpp$)
  add_executable(${name}_test ${sources})
  target_compile_options(${name}_test PRIVATE -O0)
  yoke_use_precompiled(${name}_test test_headers)
  target_link_libraries(${name}_test PRIVATE test_support ${ARGN})
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST TEST_PREFIX ${name}.
                       PROPERTIES LABELS ${name} TIMEOUT 600 ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

foreach(layer base tensor kernels comm ops formats tokenizer data models optim engine train report megatron)
  yoke_tests(${layer} yoke_${layer})
endforeach()

add_library(test_ranks STATIC comm/thread_ranks.cpp)
target_link_libraries(test_ranks PUBLIC test_support yoke_comm)
foreach(layer comm ops data engine train)
  target_link_libraries(${layer}_test PRIVATE test_ranks)
endforeach()

if(TARGET yoke_parquet)
  add_dependencies(data_test yoke_parquet)
  set_source_files_properties(data/formats_test.cpp data/examples_test.cpp
                              PROPERTIES COMPILE_DEFINITIONS YOKE_HAS_PARQUET)
endif()

include(kernels/kernels.cmake)
include(vendor/vendor.cmake)
add_subdirectory(emulator)

# tests/interop compares what this renders with transformers.
add_executable(chat_driver EXCLUDE_FROM_ALL interop/chat_driver.cpp)
target_compile_options(chat_driver PRIVATE -O0)
target_link_libraries(chat_driver PRIVATE yoke_tokenizer)

# These run the program as a user does. Under the sanitizers they would be slow, and repeat what the others cover.
if(YOKE_SANITIZE)
  set_target_properties(yoke yoke_api PROPERTIES EXCLUDE_FROM_ALL ON)
  # These modules are never instrumented, so CI copies them from its plain build.
  if(YOKE_COPIED_EMULATORS)
    set_target_properties(yoke_emulated32 yoke_emulated64 PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  return()
endif()
yoke_tests(api yoke_api)
add_dependencies(api_test yoke_emulated32)
# scripts/check_install.sh builds it as a user does. This tells clang-tidy of it.
add_executable(train_example EXCLUDE_FROM_ALL ../examples/train/main.cpp)
target_link_libraries(train_example PRIVATE yoke_api)

yoke_tests(cli yoke_formats)
target_sources(cli_test PRIVATE formats/loopback_server.cpp)
add_dependencies(cli_test yoke yoke_emulated32 yoke_emulated64)
target_compile_definitions(cli_test PRIVATE YOKE_PROGRAM="$<TARGET_FILE:yoke>")
if(TARGET yoke_mpi)
  add_dependencies(cli_test yoke_mpi)
  get_target_property(mpirun yoke_mpi LAUNCHER)
endif()
set_source_files_properties(cli/process.cpp PROPERTIES COMPILE_DEFINITIONS YOKE_MPIRUN="${mpirun}")

# These stand in for a hung file system and for a node's GPUs.
foreach(mock stalls cards)
  add_library(mock_${mock} MODULE cli/mocks/${mock}.cpp)
  target_include_directories(mock_${mock} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(mock_${mock} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(cli_test mock_${mock})
endforeach()
set_source_files_properties(cli/stopping_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            "MOCK_STALLS=\"$<TARGET_FILE:mock_stalls>\";MOCK_CARDS=\"$<TARGET_FILE:mock_cards>\"")
