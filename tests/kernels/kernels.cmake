# The wide kernels' own source, on software models of their instructions.
if(NOT TARGET cpu_avx512)
  return()
endif()
set(modelled -O1 -Wno-psabi "-DYOKE_INTRINSICS=\"${CMAKE_CURRENT_LIST_DIR}/x86_models.h\"")
yoke_instruction_set(kernels_test avx512_model 16 FLAGS ${modelled})
yoke_instruction_set(kernels_test avx512_bf16_model 16 BF16 DOT FLAGS ${modelled})
yoke_instruction_set(kernels_test amx_model 16 BF16 TILES FLAGS ${modelled})

foreach(name avx2 avx512 avx512_bf16 amx)
  add_test(NAME kernels.WideInstructionsStayInTheirNamespace/${name}
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DNAMESPACE=${name} "-DOBJECTS=$<TARGET_OBJECTS:cpu_${name}>"
                   -P ${CMAKE_CURRENT_LIST_DIR}/wide_symbols.cmake)
  set_tests_properties(kernels.WideInstructionsStayInTheirNamespace/${name} PROPERTIES LABELS kernels)
endforeach()
