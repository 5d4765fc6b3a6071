/* The tensors of each direction, and the checks on their strides and buffers. */
#include <inttypes.h>

#include "core/status.h"
#include "wigner/plan.h"

#define NAMED(field) #field, offsetof(kiln_wigner_args, field)

static void add(wigner_plan *plan, const char *name, size_t in_args, wigner_operand operand) {
    operand.region.name = name;
    operand.in_args = in_args;
    plan->operands[plan->operand_count++] = operand;
}

static wigner_operand features(const kiln_wigner_desc *d, kiln_wigner_feature_strides s, bool written) {
    return (wigner_operand){{.element_bytes = wigner_element_bytes(d),
                             .rank = 4,
                             .sizes = {0, d->focus, 3 * d->lmax + 1, d->channels},
                             .strides = {s.edge, s.focus, s.row, s.channel},
                             .written = written},
                            .count = WIGNER_PER_EDGE,
                            .holds_packs = true};
}

static wigner_operand rotations(const kiln_wigner_desc *d, kiln_wigner_rotation_strides s, bool written) {
    const int rows = wigner_all_rows(d);
    const bool is_packed = d->layout == KILN_WIGNER_PACKED;
    return (wigner_operand){{.element_bytes = wigner_element_bytes(d),
                             .rank = 3,
                             .sizes = {0, is_packed ? 1 : rows, is_packed ? 3 * rows - 2 : rows},
                             .strides = {s.edge, s.row, s.col},
                             .written = written},
                            .count = WIGNER_PER_EDGE};
}

static wigner_operand weights(const kiln_wigner_desc *d, kiln_wigner_weight_strides s, bool written) {
    return (wigner_operand){{.element_bytes = wigner_element_bytes(d),
                             .rank = 3,
                             .sizes = {0, d->focus, d->heads},
                             .strides = {s.edge, s.focus, s.head},
                             .written = written},
                            .count = WIGNER_PER_EDGE};
}

static wigner_operand sums(const kiln_wigner_desc *d, kiln_wigner_node_strides s, bool written) {
    return (wigner_operand){{.element_bytes = wigner_element_bytes(d),
                             .rank = 3,
                             .sizes = {0, wigner_all_rows(d), d->focus * d->channels},
                             .strides = {s.node, s.row, s.channel},
                             .written = written},
                            .count = WIGNER_PER_NODE,
                            .holds_packs = true};
}

/* Of floats or indices. */
static wigner_operand list(int count, int64_t more, int64_t stride) {
    return (wigner_operand){{.element_bytes = 4, .rank = 1, .sizes = {more}, .strides = {stride}}, .count = count};
}

static kiln_status check_strides(const wigner_plan *plan) {
    for (int i = 0; i < plan->operand_count; i++) {
        const kiln_region *r = &plan->operands[i].region;
        for (int axis = 0; axis < r->rank; axis++)
            if (r->strides[axis] < 0 || r->strides[axis] > KILN_MAX_STRIDE)
                return KILN_INVALID("desc gives %s a stride of %" PRId64 " on axis %d; strides are from 0 to 2^48",
                                    r->name, r->strides[axis], axis);
    }
    const kiln_wigner_desc *d = &plan->desc;
    if (d->layout == KILN_WIGNER_PACKED && (d->wigner.row || (plan->backward && d->dwigner.row)))
        return KILN_INVALID("desc.%s.row is %" PRId64 "; a packed rotation has no rows, so it must be 0",
                            d->wigner.row ? "wigner" : "dwigner", d->wigner.row ? d->wigner.row : d->dwigner.row);
    return KILN_OK;
}

kiln_status wigner_describe_operands(wigner_plan *plan) {
    const kiln_wigner_desc *d = &plan->desc;
    add(plan, NAMED(x), features(d, d->x, false));
    add(plan, NAMED(wigner), rotations(d, d->wigner, false));
    add(plan, NAMED(alpha), weights(d, d->alpha, false));
    add(plan, NAMED(rescale), list(WIGNER_ONCE, wigner_all_rows(d), d->rescale_stride));
    if (plan->backward) {
        add(plan, NAMED(dst), list(WIGNER_PER_EDGE, 0, d->dst_stride));
        add(plan, NAMED(dout), sums(d, d->dout, false));
        add(plan, NAMED(dx), features(d, d->dx, true));
        add(plan, NAMED(dwigner), rotations(d, d->dwigner, true));
        add(plan, NAMED(dalpha), weights(d, d->dalpha, true));
    } else {
        add(plan, NAMED(order), list(WIGNER_PER_EDGE, 0, d->order_stride));
        add(plan, NAMED(row_ptr), list(WIGNER_PER_NODE, 1, d->row_ptr_stride));
        add(plan, NAMED(out), sums(d, d->out, true));
    }
    return check_strides(plan);
}

static bool suits_wide_packs(const kiln_region *r) {
    for (int axis = 0; axis + 1 < r->rank; axis++)
        if (r->sizes[axis] > 1 && r->strides[axis] % WIGNER_WIDE != 0)
            return false;
    return r->strides[r->rank - 1] == 1 && r->address % (uintptr_t)(WIGNER_WIDE * r->element_bytes) == 0;
}

static kiln_status check_count(const char *name, int64_t count) {
    if (count < 0 || count > INT32_MAX)
        return KILN_INVALID("args.%s is %" PRId64 "; it must be from 0 to %d", name, count, INT32_MAX);
    return KILN_OK;
}

kiln_status wigner_check_call(const wigner_plan *plan, const kiln_wigner_args *args, bool *is_wide) {
    KILN_TRY(check_count("nodes", args->nodes));
    KILN_TRY(check_count("edges", args->edges));
    const int64_t counts[] = {[WIGNER_PER_EDGE] = args->edges, [WIGNER_PER_NODE] = args->nodes, [WIGNER_ONCE] = 0};
    kiln_region regions[WIGNER_MAX_OPERANDS];
    /* A pack shares one weight. */
    *is_wide = plan->desc.channels / plan->desc.heads % WIGNER_WIDE == 0;
    for (int i = 0; i < plan->operand_count; i++) {
        const wigner_operand *operand = &plan->operands[i];
        const kiln_buffer buffer = *(const kiln_buffer *)((const char *)args + operand->in_args);
        kiln_region *region = &regions[i];
        *region = operand->region;
        region->address = (uintptr_t)buffer.data;
        region->sizes[0] += counts[operand->count];
        KILN_TRY(kiln_check_buffer(NULL, region->name, buffer, region->element_bytes, kiln_region_span(region)));
        *is_wide &= !operand->holds_packs || suits_wide_packs(region);
    }
    return kiln_check_overlap(regions, plan->operand_count);
}
