set(host_sources
    core/observer.c core/plan.c core/region.c core/status.c
    sdpa/check.c sdpa/execute.c sdpa/plan.c sdpa/route.c sdpa/workspace.c)
set(portable_sources sdpa/bwd_dsink.cu sdpa/bwd_portable.cu sdpa/fwd_combine.cu sdpa/fwd_portable.cu sdpa/prepare.cu)
set(hopper_sources sdpa/bwd_hopper.cu sdpa/fwd_hopper.cu)

add_library(kiln_headers INTERFACE)
target_include_directories(kiln_headers INTERFACE include)

if(KILN_CUDA)
    # Always for sm_90a alone. No other GPU is ever asked to load these.
    add_library(kiln_hopper OBJECT ${hopper_sources})
    set_target_properties(kiln_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
    target_include_directories(kiln_hopper PRIVATE . include)

    add_library(kiln SHARED ${host_sources} device/landing.cu device/runtime.c ${portable_sources})
    target_include_directories(kiln PRIVATE .)
    target_link_libraries(kiln PUBLIC kiln_headers PRIVATE kiln_hopper CUDA::cudart_static m ${CMAKE_DL_LIBS})
    target_link_options(kiln PRIVATE LINKER:--exclude-libs,ALL)
    set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

if(KILN_EMULATOR)
    # The same sources for the host. CMake gives a file one language, so each kernel is included by a C++ file.
    foreach(source ${portable_sources} ${hopper_sources})
        set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${source}.cpp)
        file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${source}\" // NOLINT(bugprone-suspicious-include)\n")
        list(APPEND emulated_sources ${wrapper})
    endforeach()
    add_library(kiln_emulated SHARED ${host_sources} ../reference/emulator/runtime.c ${emulated_sources})
    target_include_directories(kiln_emulated PRIVATE ../reference/emulator/include .)
    target_compile_options(kiln_emulated PRIVATE ${KILN_EMULATED_OPTIONS})
    target_link_libraries(kiln_emulated PUBLIC kiln_headers kiln_emulator PRIVATE m ${CMAKE_DL_LIBS})
    set_target_properties(kiln_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
    kiln_instrument(kiln_emulated GUIDES)
endif()
