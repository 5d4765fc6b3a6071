/* Wigner calls, as the library's structs. */
#include "kiln/wigner.h"

#include "targets/library.h"

#define BUFFER(name) .name = buffer_named(call, #name)

/* Zeros for a tensor of the other direction. */
static const int64_t *strides_named(const kiln_target_call *call, const char *name) {
    static const int64_t zeros[KILN_TARGET_MAX_RANK];
    const kiln_target_tensor *t = kiln_target_find(call, name);
    return t ? t->strides : zeros;
}

static kiln_wigner_feature_strides features(const int64_t *s) {
    return (kiln_wigner_feature_strides){s[0], s[1], s[2], s[3]};
}

static kiln_wigner_rotation_strides rotations(const int64_t *s, bool is_packed) {
    return (kiln_wigner_rotation_strides){s[0], is_packed ? 0 : s[1], is_packed ? s[1] : s[2]};
}

static kiln_wigner_weight_strides weights(const int64_t *s) { return (kiln_wigner_weight_strides){s[0], s[1], s[2]}; }
static kiln_wigner_node_strides sums(const int64_t *s) { return (kiln_wigner_node_strides){s[0], s[1], s[2]}; }

static kiln_status plan(const kiln_target_call *call, const kiln_plan_options *options, kiln_plan **made) {
    const kiln_target_tensor *x = kiln_target_find(call, "x"), *alpha = kiln_target_find(call, "alpha");
    const bool is_packed = kiln_target_get(call, "packed") != 0;
    const kiln_wigner_desc desc = {.struct_size = sizeof desc,
                                   .dtype = dtype_of(x),
                                   .lmax = (int32_t)kiln_target_get(call, "lmax"),
                                   .focus = (int32_t)x->sizes[1],
                                   .channels = (int32_t)x->sizes[3],
                                   .heads = (int32_t)alpha->sizes[2],
                                   .layout = is_packed ? KILN_WIGNER_PACKED : KILN_WIGNER_DENSE,
                                   .x = features(x->strides),
                                   .dx = features(strides_named(call, "dx")),
                                   .wigner = rotations(strides_named(call, "wigner"), is_packed),
                                   .dwigner = rotations(strides_named(call, "dwigner"), is_packed),
                                   .alpha = weights(alpha->strides),
                                   .dalpha = weights(strides_named(call, "dalpha")),
                                   .out = sums(strides_named(call, "out")),
                                   .dout = sums(strides_named(call, "dout")),
                                   .rescale_stride = *strides_named(call, "rescale"),
                                   .order_stride = *strides_named(call, "order"),
                                   .row_ptr_stride = *strides_named(call, "row_ptr"),
                                   .dst_stride = *strides_named(call, "dst")};
    return (strcmp(call->op, "wigner_bwd") == 0 ? kiln_wigner_bwd_plan : kiln_wigner_fwd_plan)(&desc, options, made);
}

static kiln_status size_workspace(const kiln_plan *made, const kiln_target_call *call, size_t *bytes) {
    (void)made;
    (void)call;
    *bytes = 0;
    return KILN_OK;
}

static kiln_status execute(const kiln_plan *made, const kiln_target_call *call, kiln_stream stream,
                           const kiln_candidate **chosen) {
    const kiln_wigner_args args = {.struct_size = sizeof args,
                                   .nodes = (int64_t)kiln_target_get(call, "nodes"),
                                   .edges = (int64_t)kiln_target_get(call, "edges"),
                                   BUFFER(x),
                                   BUFFER(wigner),
                                   BUFFER(alpha),
                                   BUFFER(rescale),
                                   BUFFER(order),
                                   BUFFER(row_ptr),
                                   BUFFER(out),
                                   BUFFER(dst),
                                   BUFFER(dout),
                                   BUFFER(dx),
                                   BUFFER(dwigner),
                                   BUFFER(dalpha)};
    return kiln_wigner_execute(made, &args, stream, chosen);
}

static const char *const OPS[] = {"wigner_fwd", "wigner_bwd", NULL};

const family wigner_family = {OPS, plan, size_workspace, execute, .strides_vectors = true};
