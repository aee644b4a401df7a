# What pip builds. It goes through `make`, so a wheel reuses the checkout's build folder and leaves its
# configuration alone.
cmake_minimum_required(VERSION 3.25)
project(yoke_wheel LANGUAGES NONE)
get_filename_component(root ../.. ABSOLUTE)

# pip's PYTHONPATH hides pip itself, which fetches Arrow.
add_custom_target(program ALL COMMAND env -u PYTHONPATH make arrow modules WORKING_DIRECTORY ${root} USES_TERMINAL)

# The wheel's data folder becomes the environment's prefix, so bin/yoke finds lib/yoke as it does anywhere.
install(CODE "set(root [[${root}]])\nset(data [[${SKBUILD_DATA_DIR}]])")
install(CODE [[
  execute_process(COMMAND ${CMAKE_COMMAND} --install ${root}/build --component program --prefix ${data} --strip
                  OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${root}/scripts/bundle_libraries.sh ${data}/lib/yoke ${data}/share/doc/yoke/licenses
                          ${root}/build/yoke ${root}/build/lib/yoke/libyoke_emulated32.so COMMAND_ERROR_IS_FATAL ANY)
]])
