# The static library is preferred, so that a built module needs nothing installed.
find_library(YOKE_BOOST_CONTEXT NAMES libboost_context.a boost_context REQUIRED)
find_path(YOKE_BOOST_HEADERS boost/context/detail/fcontext.hpp REQUIRED)

set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)

foreach(warp 32 64)
  # The emulator is its own memory checker, and the sanitizers cannot follow its changes of stack.
  set(emulator yoke_emulator${warp})
  add_library(${emulator} STATIC capture.cpp machine.cpp memory.cpp processor.cpp)
  target_include_directories(${emulator} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${emulator} SYSTEM PRIVATE ${YOKE_BOOST_HEADERS})
  target_compile_definitions(${emulator} PUBLIC YOKE_EMULATED_WARP=${warp})
  target_compile_options(${emulator} PUBLIC -fno-strict-aliasing -fno-sanitize=all)
  target_link_libraries(${emulator} PRIVATE ${YOKE_BOOST_CONTEXT})
  set_target_properties(${emulator} PROPERTIES CXX_VISIBILITY_PRESET hidden)

  set(target yoke_emulated${warp})
  add_library(${target} MODULE ${kernel_sources} module.cpp ../backend.cpp)
  target_compile_options(${target} PRIVATE -O1)
  target_link_libraries(${target} PRIVATE ${emulator})
  target_link_options(${target} PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${module_folder} CXX_VISIBILITY_PRESET hidden)
  add_dependencies(modules ${target})
endforeach()
