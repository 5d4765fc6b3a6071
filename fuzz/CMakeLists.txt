# libFuzzer is a plain C++ library, so a gcc build can link it too. Without it, only `kiln fuzz` is missing.
find_program(KILN_CLANG clang)
if(KILN_CLANG)
    execute_process(COMMAND ${KILN_CLANG} --print-runtime-dir OUTPUT_VARIABLE runtimes OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_library(LIBFUZZER NAMES clang_rt.fuzzer_no_main-${CMAKE_SYSTEM_PROCESSOR} clang_rt.fuzzer_no_main HINTS ${runtimes})

add_library(kiln_fuzzing OBJECT case_entry.c layouts.c mutator.c)
target_include_directories(kiln_fuzzing PUBLIC .)
target_link_libraries(kiln_fuzzing PUBLIC kiln_harness)
if(LIBFUZZER)
    find_package(Threads REQUIRED)
    target_link_libraries(kiln_fuzzing PUBLIC "$<LINK_LIBRARY:WHOLE_ARCHIVE,${LIBFUZZER}>" Threads::Threads)
endif()
