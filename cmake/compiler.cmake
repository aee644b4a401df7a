# Flags for all of yoke's code. Vector instructions are chosen at run time, so no -march appears here.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
                                  CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_DEPEND=1 CCACHE_INODECACHE=1 ${CCACHE})
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# This warning takes any function that is given a temporary and returns a reference for a fault.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options(-Wno-dangling-reference)
endif()
# Programs too, so that they share precompiled headers with the libraries.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fPIC> -fno-semantic-interposition)

if(YOKE_WERROR)
  add_compile_options(-Werror)
endif()

if(YOKE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0")  # Instrumented code takes far longer to optimise than the tests do to run.
  add_compile_options(-g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

if(YOKE_FUZZ)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1")
  add_compile_options(-fsanitize=fuzzer-no-link -ffunction-sections -D_GLIBCXX_ASSERTIONS)
endif()
