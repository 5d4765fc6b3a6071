# Copied into the build, so that it runs on a GPU machine that has no Jansson. Debian's static one cannot go into the
# shared dump library.
find_library(JANSSON_LIBRARY jansson REQUIRED)
file(REAL_PATH ${JANSSON_LIBRARY} jansson_file)
configure_file(${jansson_file} ${KILN_MODULES}/libjansson.so.4 COPYONLY)
find_path(JANSSON_HEADERS jansson.h REQUIRED)

set(readers
    util/arena.c util/common.c case/bundle.c case/case.c case/json_text.c case/keys.c
    call/call.c ops/sdpa/keys.c ops/sdpa/tensors.c)
list(TRANSFORM readers PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)

add_library(kiln_harness STATIC
    ${readers} util/files.c
    call/image.c call/inputs.c call/save.c
    ops/op.c ops/sdpa/draw.c ops/sdpa/features.c ops/sdpa/sdpa.c
    run/bench.c run/judge.c run/judge_bundle.c run/outcome.c run/placement.c run/run.c run/streams.c run/target.c run/trial.c)
target_compile_options(kiln_harness PRIVATE -ffp-contract=off -fno-math-errno $<$<BOOL:${KILN_SANITIZE}>:-Wno-unknown-pragmas>)
set_target_properties(kiln_harness PROPERTIES READER_SOURCES "${readers}")
target_include_directories(kiln_harness PUBLIC . include ${JANSSON_HEADERS})
target_link_libraries(kiln_harness PUBLIC kiln_reference kiln_headers ${KILN_MODULES}/libjansson.so.4 ${CMAKE_DL_LIBS})

add_executable(kiln-worker worker/main.c)
target_link_libraries(kiln-worker PRIVATE kiln_harness kiln_fuzzing)
set_target_properties(kiln-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${KILN_MODULES} ENABLE_EXPORTS ON LINKER_LANGUAGE CXX)

function(kiln_add_target name device library)
    add_library(target_${name} MODULE targets/library.c targets/sdpa.c)
    target_include_directories(target_${name} PRIVATE . include)
    target_compile_definitions(target_${name} PRIVATE TARGET_NAME="${name}" TARGET_DEVICE=${device})
    target_link_libraries(target_${name} PRIVATE ${library})
endfunction()

if(KILN_EMULATOR)
    kiln_add_target(emu KILN_TARGET_ON_EMULATOR kiln_emulated)
    add_library(device_emu MODULE devices/emu.c)
    target_include_directories(device_emu PRIVATE .)
    target_link_libraries(device_emu PRIVATE kiln_emulator kiln_headers)
endif()

if(KILN_CUDA)
    kiln_add_target(cuda KILN_TARGET_ON_CUDA kiln)
    add_library(device_cuda MODULE devices/cuda.cu devices/cuda_memory.cpp)
    target_include_directories(device_cuda PRIVATE .)
    target_link_libraries(device_cuda PRIVATE CUDA::cudart_static)
endif()

if(NOT KILN_SANITIZE)
    add_library(kiln_dump SHARED dump/dump.c dump/sdpa.c)
    target_include_directories(kiln_dump PRIVATE ../kernels)
    target_link_libraries(kiln_dump PRIVATE kiln_harness)
    target_link_options(kiln_dump PRIVATE LINKER:--exclude-libs,ALL)
    set_target_properties(kiln_dump PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

    add_executable(kiln_command cli/main.c cli/options.c cli/print.c cli/run.c cli/shrink.c cli/worker.c
                                ../fuzz/campaign.c ../fuzz/shrinker.c)
    target_include_directories(kiln_command PRIVATE ../fuzz)
    target_link_libraries(kiln_command PRIVATE kiln_harness)
    set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
