/* The attention kernels are those that were timed. */
#include "attention_call.h"
#include "footprint.h"
#include "sdpa/plan.h"

enum { SIXTEEN_BITS = -1 };

static bool has_changed(FILE *timed, const char *candidate, int scaling, int d_qk, int d_v) {
    int32_t queries[] = {0, 150, 150, 153}, keys[] = {0, 150, 170, 500};
    attention_call c = valid_call(strstr(candidate, "passes") != NULL, 2, 1, d_qk, queries[3], keys[3]);
    assert_int_equal(kiln_sdpa_desc_init(&c.desc, KILN_BF16, 2, 1, d_qk, d_v), KILN_OK);
    if (scaling != SIXTEEN_BITS)
        use_e4m3(&c, scaling);
    c.desc.window_right = 0;
    c.options.candidate = candidate;
    c.args.batch = 3;
    c.args.queries.cu_seqlens = (kiln_buffer){queries, sizeof queries};
    c.args.keys.cu_seqlens = (kiln_buffer){keys, sizeof keys};
    kiln_plan *plan = NULL;
    assert_int_equal(plan_call(&c, &plan), KILN_OK);
    assert_int_equal(kiln_sdpa_execute(plan, &c.args, NULL, NULL), KILN_OK);

    char name[128];
    if (scaling == SIXTEEN_BITS) {
        const sdpa_route *route = ((const sdpa_plan *)plan)->routes;
        const sdpa_variant *variant = route->candidate->variants(KILN_BF16);
        while (variant->passes != route->passes)
            variant++;
        snprintf(name, sizeof name, "%s %d/%d padded to %d/%d", candidate, d_qk, d_v, variant->d_qk, variant->d_v);
    } else {
        snprintf(name, sizeof name, "%s %s", candidate, scaling == KILN_SCALING_MX ? "MXFP8" : "FP8");
    }
    kiln_plan_destroy(plan);
    return footprint_has_changed(timed, name);
}

static void kernels_are_as_they_were_timed(void **state) {
    (void)state;
    static const char *const candidates[] = {"hopper_wide",     "hopper_square", "portable_tiled",
                                             "portable_decode", "hopper_passes", "portable_passes"};
    static const int widths[][2] = {{64, 64}, {128, 128}, {192, 128}, {256, 256}, {512, 512}};
    FILE *timed = fopen("timed_kernels.txt", "r");
    int changed = 0;
    for (size_t i = 0; i < sizeof candidates / sizeof candidates[0]; i++)
        for (size_t j = 0; j < sizeof widths / sizeof widths[0]; j++)
            changed += has_changed(timed, candidates[i], SIXTEEN_BITS, widths[j][0], widths[j][1]);
    for (int scaling = KILN_SCALING_TENSOR; scaling <= KILN_SCALING_MX; scaling++) {
        changed += has_changed(timed, "hopper_wide", scaling, 128, 128);
        changed += has_changed(timed, "hopper_passes", scaling, 128, 128);
    }
    fclose(timed);
    assert_int_equal(changed, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(kernels_are_as_they_were_timed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
