/* Each bad call gets its status and a message that names the cause, and the last good value gets neither. */
#include <stdlib.h>

#include "wigner_call.h"

static wigner_call c;

static void expect(kiln_status status, const char *cause, int line) {
    const kiln_status given = submit(&c);
    if (given != status || (cause && !strstr(kiln_last_message(), cause)))
        fail_msg("line %d: %s, \"%s\"", line, kiln_status_name(given), kiln_last_message());
    assert_int_equal(emu_count().launches, status == KILN_OK);
    assert_int_equal(c.chosen != NULL, status == KILN_OK);
}

#define AFTER(change, status, cause) (c = valid_call(backward), change, expect(status, cause, __LINE__))
#define INVALID(change, cause) AFTER(change, KILN_INVALID_ARGUMENT, cause)
#define DECLINED(change, cause) AFTER(change, KILN_UNSUPPORTED, cause)
#define ACCEPTED(change) AFTER(change, KILN_OK, NULL)

static void in_both_directions(void **state) {
    (void)state;
    for (int backward = 0; backward < 2; backward++) {
        DECLINED(c.desc.dtype = KILN_E4M3, "desc.dtype is e4m3");
        INVALID(c.desc.lmax = -1, "desc.lmax is -1");
        DECLINED(c.desc.lmax = 0, "take 1 to 6");
        DECLINED(c.desc.lmax = 7, "desc.lmax is 7");
        INVALID(c.desc.focus = 0, "are 0 and 64");
        INVALID(c.desc.channels = 0, "are 2 and 0");
        DECLINED(c.desc.focus = (1 << 18) + 1, "at most 16777216");
        ACCEPTED(kiln_wigner_desc_init(&c.desc, KILN_F16, 6, 1 << 18, 64, 64, KILN_WIGNER_DENSE));
        INVALID(c.desc.heads = 0, "desc.heads is 0");
        INVALID(c.desc.heads = 3, "must divide");
        INVALID(c.desc.layout = 2, "desc.layout is 2");
        INVALID(c.desc.x.row = -1, "x a stride of -1 on axis 2");
        INVALID(c.desc.alpha.head = (1LL << 48) + 1, "alpha a stride");
        ACCEPTED(c.desc.alpha.head = 1LL << 48);
        INVALID(c.desc.wigner.row = 9, "desc.wigner.row is 9");
        INVALID(c.desc.struct_size--, "desc.struct_size");
        DECLINED(c.options.engine = KILN_ENGINE_HOPPER, "has no hopper engine");
        INVALID(c.args.struct_size--, "args.struct_size");
        INVALID(c.args.nodes = -1, "args.nodes is -1");
        INVALID(c.args.edges = 1LL << 31, "args.edges is 2147483648");
        ACCEPTED((c.args.edges = INT32_MAX, c.args.nodes = INT32_MAX));
        INVALID(c.args.x.bytes = 35839, "args.x holds 35839 bytes and needs 35840");
        ACCEPTED(c.args.x.bytes = 35840);
        INVALID(c.args.wigner.bytes = 999, "args.wigner holds 999 bytes and needs 1000");
        INVALID(c.args.rescale = (kiln_buffer){0}, "args.rescale holds 0 bytes and needs 36");
        INVALID(c.args.alpha.data = (char *)c.args.alpha.data + 2, "not aligned to 4 bytes");
    }
}

static void in_the_forward(void **state) {
    (void)state;
    const bool backward = false;
    INVALID(c.args.row_ptr.bytes = 15, "args.row_ptr holds 15 bytes and needs 16");
    INVALID(c.args.order.bytes = 39, "args.order holds 39 bytes and needs 40");
    INVALID(c.args.out = c.args.order, "overlaps order");
    ACCEPTED((c.args.dx = c.args.x, c.args.dst = (kiln_buffer){0}, c.desc.dwigner.row = -1));
    ACCEPTED((c.args.edges = 0, c.args.x = c.args.wigner = c.args.alpha = c.args.order = (kiln_buffer){0}));
}

static void in_the_backward(void **state) {
    (void)state;
    const bool backward = true;
    INVALID(c.desc.dwigner.row = 1, "desc.dwigner.row is 1");
    INVALID(c.args.dst.bytes = 39, "args.dst holds 39 bytes and needs 40");
    INVALID(c.args.dout.bytes = 13823, "args.dout holds 13823 bytes and needs 13824");
    INVALID(c.args.dalpha.bytes = 79, "args.dalpha holds 79 bytes and needs 80");
    INVALID(c.args.dx = c.args.x, "overlaps x");
    INVALID(c.args.dwigner = c.args.dst, "overlaps dst");
    INVALID(c.desc.dalpha.focus = 0, "overlaps itself");
    INVALID((c.desc.dx.edge = 1, c.desc.dx.focus = 2, c.desc.dx.row = 3, c.desc.dx.channel = 4),
            "strides are 1, 2, 3, 4");
    ACCEPTED((c.args.out = c.args.x, c.args.order = c.args.row_ptr = (kiln_buffer){0}));
}

static void handles_and_devices(void **state) {
    (void)state;
    c = valid_call(false);
    kiln_plan *plan = NULL;
    assert_int_equal(kiln_wigner_fwd_plan(&c.desc, NULL, NULL), KILN_INVALID_ARGUMENT);
    assert_int_equal(kiln_wigner_bwd_plan(NULL, NULL, &plan), KILN_INVALID_ARGUMENT);
    assert_int_equal(kiln_wigner_execute(NULL, &c.args, NULL, NULL), KILN_INVALID_ARGUMENT);
    assert_int_equal(kiln_wigner_desc_init(&c.desc, KILN_F32, 9, 1, 1, 1, 0), KILN_UNSUPPORTED);
    assert_int_equal(plan_call(&c, &plan), KILN_OK);
    emu_set_current_device(1);
    assert_int_equal(kiln_wigner_execute(plan, &c.args, NULL, NULL), KILN_INVALID_ARGUMENT);
    emu_set_current_device(0);
    kiln_plan_destroy(plan);
    /* Every runtime call may fail: two queries, six loads and the launch. */
    for (int successes = 0; successes <= 9; successes++) {
        emu_fail_after(successes);
        assert_int_equal(submit(&c), successes < 9 ? KILN_DEVICE_ERROR : KILN_OK);
    }
    emu_fail_after(-1);
}

static void desc_init_is_compact(void **state) {
    (void)state;
    kiln_wigner_desc d = {sizeof d};
    assert_int_equal(kiln_wigner_desc_init(&d, KILN_BF16, 3, 5, 14, 7, KILN_WIGNER_DENSE), KILN_OK);
    const kiln_wigner_desc expected = {sizeof d,
                                       KILN_BF16,
                                       3,
                                       5,
                                       14,
                                       7,
                                       KILN_WIGNER_DENSE,
                                       {700, 140, 14, 1},
                                       {700, 140, 14, 1},
                                       {256, 16, 1},
                                       {256, 16, 1},
                                       {35, 7, 1},
                                       {35, 7, 1},
                                       {1120, 70, 1},
                                       {1120, 70, 1},
                                       1,
                                       1,
                                       1,
                                       1};
    assert_memory_equal(&d, &expected, sizeof d);
}

/* A wrong grid only wastes time, so no result shows it. */
static void grids(void **state) {
    (void)state;
    static const struct {
        const char *candidate;
        int64_t nodes, edges, blocks;
    } calls[] = {{"portable_warps2", 3125, 400000, 9375},   {"portable_edges1", 3125, 400000, 400000},
                 {"portable_edges8", 2000, 400000, 50000},  {"portable_edges8", 3125, 400000, 100000},
                 {"portable_edges32", 3125, 400000, 25000}, {"portable_edges8", 50000, 400000, 50000}};
    for (size_t i = 0; i < sizeof calls / sizeof calls[0]; i++) {
        c = valid_call(strstr(calls[i].candidate, "edges") != NULL);
        c.options.candidate = calls[i].candidate;
        c.args.nodes = calls[i].nodes;
        c.args.edges = calls[i].edges;
        assert_int_equal(submit(&c), KILN_OK);
        assert_int_equal(emu_count().largest_grid, calls[i].blocks);
    }
}

int main(void) {
    setenv("KILN_TUNING", "", true);
    const struct CMUnitTest tests[] = {cmocka_unit_test(in_both_directions),   cmocka_unit_test(in_the_forward),
                                       cmocka_unit_test(in_the_backward),      cmocka_unit_test(handles_and_devices),
                                       cmocka_unit_test(desc_init_is_compact), cmocka_unit_test(grids)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
