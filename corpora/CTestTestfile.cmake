# The conformance suite. The build copies this folder to share/kiln/corpora, and every path here is relative, so
# `ctest -L conformance` works there wherever the build is moved.
#
# KILN_TARGET pins the target, and KILN_FLAGS adds flags to each `kiln run`.
set(kiln ../../../bin/kiln)
separate_arguments(flags UNIX_COMMAND "$ENV{KILN_FLAGS}")
set(target "$ENV{KILN_TARGET}")
if(target)
    list(APPEND flags --target ${target})
endif()

function(add_cases name)
    add_test(${name} ${kiln} run ${flags} ${ARGN})
    set_tests_properties(${name} PROPERTIES LABELS conformance SKIP_RETURN_CODE 3 TIMEOUT 900)
endfunction()

foreach(candidate hopper_wide portable_tiled portable_decode hopper_square)
    add_cases(sdpa_fwd/${candidate} sdpa_fwd --candidate ${candidate})
endforeach()
foreach(candidate hopper_passes portable_passes)
    add_cases(sdpa_bwd/${candidate} sdpa_bwd --candidate ${candidate})
endforeach()
add_cases(sdpa_fwd/router sdpa_fwd)
add_cases(sdpa_bwd/router sdpa_bwd)

if(EXISTS ../../../lib/kiln/target_emu.so AND NOT target STREQUAL cuda)
    foreach(profile sm_80 sm_89 sm_100 sm_120)
        add_cases(emu:${profile} sdpa_fwd/head-sizes sdpa_bwd/head-sizes --target emu:${profile})
    endforeach()
endif()
