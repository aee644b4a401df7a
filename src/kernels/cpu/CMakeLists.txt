# The sources in vector/ are compiled once for each instruction set, each time into a namespace of its own.
file(GLOB vector_sources CONFIGURE_DEPENDS vector/*.cpp)
set(YOKE_VECTOR_SOURCES ${vector_sources} CACHE INTERNAL "")
set(YOKE_BF16_SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/vector/packed_matmul.cpp ${CMAKE_CURRENT_SOURCE_DIR}/vector/peak.cpp
    CACHE INTERNAL "")

# Adds the object library cpu_NAME to `target`.
function(yoke_instruction_set target name lanes)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "BF16" "FLAGS")
  if(arg_BF16)
    add_library(cpu_${name} OBJECT ${YOKE_BF16_SOURCES})
    target_compile_definitions(cpu_${name} PRIVATE YOKE_BF16_${arg_BF16})
  else()
    add_library(cpu_${name} OBJECT ${YOKE_VECTOR_SOURCES})
  endif()
  target_include_directories(cpu_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(cpu_${name} PRIVATE YOKE_ISA=${name} YOKE_LANES=${lanes})
  target_compile_options(cpu_${name} PRIVATE $<IF:$<BOOL:${YOKE_SANITIZE}>,-O1,-O2> -ffp-contract=fast -fno-math-errno ${arg_FLAGS})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:cpu_${name}>)
endfunction()

target_sources(yoke_kernels PRIVATE cpu_device.cpp grid.cpp instruction_set.cpp numa.cpp pages.cpp workers.cpp)
yoke_instruction_set(yoke_kernels portable 4)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  yoke_instruction_set(yoke_kernels avx2 8 FLAGS -mavx2 -mfma)
  yoke_instruction_set(yoke_kernels avx512 16 FLAGS ${avx512})
  yoke_instruction_set(yoke_kernels avx512_bf16 16 BF16 DOT FLAGS ${avx512} -mavx512bf16)
  yoke_instruction_set(yoke_kernels amx 16 BF16 TILES FLAGS ${avx512} -mamx-tile -mamx-bf16)
endif()
