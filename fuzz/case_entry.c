#include "case_entry.h"

#include <stdlib.h>
#include <unistd.h>

#include "layouts.h"
#include "mutator.h"
#include "run/run.h"

enum { FEATURE_COUNTERS = 1 << 14 };

/* Weak, so that a worker can be built without libFuzzer. */
__attribute__((weak)) int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*test)(const uint8_t *, size_t));
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* libFuzzer treats these as coverage. On a GPU they are all the guidance that it has. */
__attribute__((section("__libfuzzer_extra_counters"), aligned(64), used)) static uint8_t features[FEATURE_COUNTERS];

static const loaded_target *fuzzed;
static board *shared;
static mutator mutations;

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    dice d = {mix_bits(shared->fuzz.seed, seed)};
    arena pool = {0};
    problem why;
    json_t *parent = json_text_parse(&pool, data, size, &why);
    const char *text = json_text_format(&pool, arena_keep(&pool, mutate_case(&mutations, &d, parent)));
    const size_t length = strlen(text) < max_size ? strlen(text) : 0;
    memcpy(data, text, length + 1);
    arena_free(&pool);
    return length;
}

static void note_feature(feature_sink *sink, const char *kind, int64_t value) {
    features[mix_bits(hash_text(hash_text(0, sink->candidate), kind), (uint64_t)value) % FEATURE_COUNTERS] = 1;
}

static void note_case(test_case *test, const outcome *result) {
    tally *totals = &shared->tally;
    feature_sink sink = {note_feature, result->engine, result->candidate};
    for (const spec *s = test->specs; s < test->specs + test->count; s++) {
        problem why;
        const call *c = call_describe(&test->pool, s, &why);
        s->definition->note_features(c, &sink);
        note_feature(&sink, s->op, (s->dtype * VALUES_COUNT + s->values) * 16 + (int64_t)(result->error_ratio * 10));
        note_feature(&sink, "stream", (s->stream * MAX_CALLS + test->count) * 8 + least(s->max_blocks, 5));
        for (const tensor *t = c->tensors; t < c->tensors + c->tensor_count; t++)
            if (t->has_layout)
                note_feature(&sink, t->name, classify_layout(t));
        totals->elements += call_elements(c);
        totals->flops += (int64_t)s->definition->measure(c).flops;
    }
    for (int i = 0; i < MAX_TRAITS; i++)
        totals->traits[i] += sink.traits[i];
    totals->with_power += result->has_power;
    if (result->error_ratio > totals->largest_ratio)
        totals->largest_ratio = result->error_ratio;
}

/* libFuzzer has no way to return from its loop, so the worker waits here to be ended. */
static void end_turn(void) {
    char turn = 0;
    if (write(SOCKET_DESCRIPTOR, &turn, 1) == 1)
        pause();
    _exit(0);
}

static bool is_wanted(const test_case *test, const uint8_t *data, size_t size) {
    const uint64_t hash = shared->fuzz.avoided_count ? hash_bytes(0, data, size) : 0;
    for (int i = 0; i < shared->fuzz.avoided_count; i++)
        if (shared->fuzz.avoided[i] == hash)
            return false;
    return !case_is_bundle(test) && (!mutations.only || test->specs[0].definition == mutations.only) &&
           fits_budget(test, mutations.is_emulated ? LARGEST_EMULATED_FUZZ_COST : LARGEST_FUZZ_COST);
}

static int test_one(const uint8_t *data, size_t size) {
    outcome *result = &shared->outcome;
    features[0] = 1; /* libFuzzer gives up if its first input reaches nothing. */
    result->verdict = VERDICT_PASS;
    if (shared->fuzz.stop)
        end_turn();
    test_case test = {0};
    problem why;
    if (case_from_bytes(&test, data, size, &why) && is_wanted(&test, data, size)) {
        memcpy(shared->case_text, data, size);
        shared->case_bytes = size;
        *result = (outcome){0};
        WRITE(result->target, "%s", shared->settings.target);
        run_case(fuzzed, &shared->settings, &test, NULL, result);
        if (result->verdict >= VERDICT_WRONG)
            end_turn();
        shared->tally.verdicts[result->verdict]++;
        if (result->verdict == VERDICT_PASS)
            note_case(&test, result);
    }
    case_free(&test);
    return 0;
}

void fuzz_cases(const loaded_target *target, board *given) {
    static char *const flags[] = {"kiln-worker",
                                  "-max_len=32768",
                                  "-len_control=0",
                                  "-mutate_depth=1",
                                  "-reduce_inputs=0",
                                  "-timeout=0",
                                  "-rss_limit_mb=0",
                                  "-detect_leaks=0",
                                  "-verbosity=0",
                                  "-reload=10",
                                  "-handle_segv=0",
                                  "-handle_bus=0",
                                  "-handle_abrt=0",
                                  "-handle_ill=0",
                                  "-handle_fpe=0",
                                  "-handle_int=0",
                                  "-handle_term=0",
                                  "-handle_xfsz=0",
                                  "-exact_artifact_path=/dev/null"};
    fuzzed = target;
    shared = given;
    problem why;
    if (!LLVMFuzzerRunDriver) {
        conclude(&shared->outcome, VERDICT_ERROR, "build",
                 "this build has no libFuzzer; install clang's runtime libraries and build again");
        return;
    }
    mutations = (mutator){shared->fuzz.op[0] ? op_find(shared->fuzz.op, &why) : NULL, &shared->settings,
                          target->is_library, target->functions.device != KILN_TARGET_ON_CUDA};
    char seed[32], *arguments[COUNT_OF(flags) + MAX_SEED_FOLDERS + 3] = {0}, **argv = arguments;
    int argc = COUNT_OF(flags);
    memcpy(arguments, flags, sizeof flags);
    WRITE(seed, "-seed=%u", shared->fuzz.seed % INT32_MAX + 1);
    arguments[argc++] = seed;
    if (shared->fuzz.corpus[0])
        arguments[argc++] = shared->fuzz.corpus;
    for (int i = 0; i < MAX_SEED_FOLDERS && shared->fuzz.seeds[i][0]; i++)
        arguments[argc++] = shared->fuzz.seeds[i];
    LLVMFuzzerRunDriver(&argc, &argv, test_one);
}
