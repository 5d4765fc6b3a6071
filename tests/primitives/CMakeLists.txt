set(kernels ${PROJECT_SOURCE_DIR}/kernels)
file(CONFIGURE OUTPUT probe.cu.cpp CONTENT "#include \"probe.cu\" // NOLINT(bugprone-suspicious-include)\n")
add_library(probe_emu MODULE ${CMAKE_CURRENT_BINARY_DIR}/probe.cu.cpp ${kernels}/core/status.c
                             ${PROJECT_SOURCE_DIR}/reference/emulator/runtime.c)
target_include_directories(probe_emu PRIVATE . ${PROJECT_SOURCE_DIR}/reference/emulator/include ${kernels})
target_compile_options(probe_emu PRIVATE ${KILN_EMULATED_OPTIONS})
target_link_libraries(probe_emu PRIVATE kiln_emulator)

if(KILN_CUDA)
    add_library(probe_cuda MODULE probe.cu ${kernels}/core/status.c ${kernels}/device/landing.cu
                                  ${kernels}/device/runtime.c)
    target_include_directories(probe_cuda PRIVATE ${kernels})
    target_link_libraries(probe_cuda PRIVATE kiln_headers CUDA::cudart_static)
endif()

add_executable(compare_primitives compare.c)
target_link_libraries(compare_primitives PRIVATE kiln_harness)
