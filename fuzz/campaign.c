/* kiln fuzz: keeps workers fuzzing, and turns what they find into shrunk case files. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/print.h"
#include "shrinker.h"
#include "util/files.h"

enum { DEFAULT_SECONDS = 60, DEFAULT_SHRINK_SECONDS = 30, PROGRESS_SECONDS = 30, POLL_MILLISECONDS = 20 };

typedef struct campaign {
    options *options;
    arena pool;
    worker *workers;
    json_t *groups; /* How often each kind of failure was found. */
    int64_t started_ns, starts, failures, errors;
} campaign;

static volatile sig_atomic_t is_interrupted;

static void interrupt(int signal_number) {
    is_interrupted = true;
    signal(signal_number, SIG_DFL);
}

static double seconds_run(const campaign *c) { return (double)(now_ns() - c->started_ns) * 1e-9; }

static void add_up(const campaign *c, tally *sum) {
    *sum = (tally){0};
    for (int i = 0; i < c->options->jobs; i++) {
        const tally *own = &c->workers[i].board->tally;
        for (int v = 0; v < VERDICT_COUNT; v++)
            sum->verdicts[v] += own->verdicts[v];
        for (int trait = 0; trait < MAX_TRAITS; trait++)
            sum->traits[trait] += own->traits[trait];
        sum->with_power += own->with_power;
        sum->elements += own->elements;
        sum->flops += own->flops;
        if (own->largest_ratio > sum->largest_ratio)
            sum->largest_ratio = own->largest_ratio;
    }
}

static bool is_over(const campaign *c, const tally *sum) {
    const options *o = c->options;
    const double limit = o->time >= 0 ? o->time : o->cases ? 1e15 : DEFAULT_SECONDS;
    return is_interrupted || c->errors || seconds_run(c) >= limit ||
           (o->cases && sum->verdicts[VERDICT_PASS] + c->failures >= o->cases) ||
           (o->max_findings && (int64_t)json_object_size(c->groups) >= o->max_findings);
}

static void start_fuzzing(campaign *c, worker *w) {
    const uint64_t seed = c->options->seed ? (uint64_t)c->options->seed : (uint64_t)c->started_ns;
    w->board->fuzz.seed = (uint32_t)mix_bits(seed, (uint64_t)c->starts++);
    w->board->case_bytes = 0;
    worker_begin(w, TASK_FUZZ);
}

/* Returns whether this is the first of its group. */
static bool join_group(campaign *c, const json_t *json, const outcome *failure) {
    char name[256];
    WRITE(name, "%s %s %s %s", json_string_value(json_object_get(json, "op")), VERDICT_NAMES[failure->verdict],
          failure->engine, failure->symptom);
    const int64_t earlier = json_integer_value(json_object_get(c->groups, name));
    json_object_set_new_nocheck(c->groups, name, json_integer(earlier + 1));
    return earlier == 0;
}

static void save_finding(campaign *c, const char *path, json_t *json, const outcome *failure) {
    problem why;
    pin_settings(json, &c->options->settings);
    json_set_text(json, "note", failure->message);
    if (json_text_save(json, path, &why))
        return;
    complain(why.text);
    print_json_line(json_incref(json));
    c->errors++;
}

static void handle_failure(campaign *c, worker *w) {
    const options *o = c->options;
    board *b = w->board;
    outcome failure = b->outcome;
    arena pool = {0};
    problem why;
    json_t *json = b->case_bytes ? json_text_parse(&pool, b->case_text, b->case_bytes, &why) : NULL;
    const uint64_t hash = hash_bytes(0, b->case_text, b->case_bytes);
    if (b->fuzz.avoided_count < MAX_AVOIDED)
        b->fuzz.avoided[b->fuzz.avoided_count++] = hash;
    *(json && is_failure(failure.verdict) ? &c->failures : &c->errors) += 1;
    if (!json) {
        complain(failure.message);
    } else if (join_group(c, json, &failure)) {
        const char *path =
            arena_text(&pool, "%s/%s-%s-%08" PRIx64 ".json", o->findings,
                       json_string_value(json_object_get(json, "op")), VERDICT_NAMES[failure.verdict], hash >> 32);
        const double found_after = seconds_run(c);
        if (!make_folder(o->findings, &why))
            complain(why.text);
        /* Saved first as it is, so that a stop while it shrinks loses nothing. */
        save_finding(c, path, json, &failure);
        if (is_failure(failure.verdict)) {
            json_object_del(json, "note");
            shrink_case(w, json, &failure, o->shrink_time >= 0 ? o->shrink_time : DEFAULT_SHRINK_SECONDS);
            save_finding(c, path, json, &failure);
        }
        APPEND(failure.message, "; found after %.1f s", found_after);
        print_outcome(o, path, &failure);
    }
    arena_free(&pool);
}

static void supervise(campaign *c) {
    const int jobs = (int)c->options->jobs;
    double next_report = PROGRESS_SECONDS;
    for (int busy = 1; busy > 0;) {
        tally sum;
        add_up(c, &sum);
        const bool is_ending = is_over(c, &sum);
        busy = 0;
        for (worker *w = c->workers; w < c->workers + jobs; w++) {
            w->board->fuzz.stop = is_ending;
            if (!w->is_busy && !is_ending)
                start_fuzzing(c, w);
            busy += w->is_busy;
        }
        worker *done = workers_wait(c->workers, jobs, POLL_MILLISECONDS);
        if (done && done->board->outcome.verdict != VERDICT_PASS)
            handle_failure(c, done);
        if (seconds_run(c) >= next_report) {
            fprintf(stderr, "%.0f s: %" PRId64 " cases passed, %zu findings\n", seconds_run(c),
                    sum.verdicts[VERDICT_PASS], json_object_size(c->groups));
            next_report = seconds_run(c) + PROGRESS_SECONDS;
        }
    }
}

static json_t *summary_of(const campaign *c) {
    tally sum;
    add_up(c, &sum);
    char target[PATH_MAX];
    name_target(&c->options->settings, target, sizeof target);
    const double passed = (double)most(sum.verdicts[VERDICT_PASS], 1), seconds = seconds_run(c);
    json_t *summary = json_object();
    json_set_text(summary, "target", target);
    json_set_text(summary, "device", c->workers[0].board->device_name);
    json_set_real(summary, "seconds", seconds);
    json_set_integer(summary, "passed", sum.verdicts[VERDICT_PASS]);
    json_set_integer(summary, "failed", c->failures);
    json_set_integer(summary, "declined", sum.verdicts[VERDICT_DECLINED]);
    json_set_integer(summary, "skipped", sum.verdicts[VERDICT_SKIPPED]);
    json_set_integer(summary, "findings", (int64_t)json_object_size(c->groups));
    json_set_real(summary, "judged_per_second", (double)(sum.verdicts[VERDICT_PASS] + c->failures) / seconds);
    json_set_real(summary, "share_with_power", (double)sum.with_power / passed);
    json_set_real(summary, "largest_error_ratio", sum.largest_ratio);
    json_set_real(summary, "mean_elements", (double)sum.elements / passed);
    json_set_real(summary, "mean_flops", (double)sum.flops / passed);
    for (int trait = 0; TRAIT_NAMES[trait]; trait++)
        json_set_integer(json_child(summary, "traits"), TRAIT_NAMES[trait], sum.traits[trait]);
    json_object_set(summary, "groups", c->groups);
    return summary;
}

static void print_fields(json_t *object, int indent) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(object, name, value) {
        if (json_is_object(value) && json_object_size(value) == 0)
            continue;
        printf("%*s%s: ", indent, "", name);
        if (json_is_string(value))
            print_safely(stdout, json_string_value(value));
        else if (json_is_number(value))
            printf(json_is_integer(value) || json_number_value(value) >= 1000 ? "%.0f" : "%.3g",
                   json_number_value(value));
        putchar('\n');
        print_fields(value, indent + 2);
    }
}

static bool set_folder(char folder[PATH_MAX], const char *path, problem *why) {
    return realpath(path, folder) || FAIL(why, "cannot open the folder %s: %s", path, strerror(errno));
}

static bool prepare(campaign *c, problem *why) {
    options *o = c->options;
    if (o->path_count > MAX_SEED_FOLDERS || (o->path_count > 0 && !o->corpus))
        return FAIL(why, "seed folders, at most %d, need a --corpus for the new cases to go to", MAX_SEED_FOLDERS);
    if (o->corpus && !make_folder(o->corpus, why))
        return false;
    for (worker *w = c->workers; w < c->workers + o->jobs; w++) {
        if (!worker_create(w, o, why) || (o->corpus && !set_folder(w->board->fuzz.corpus, o->corpus, why)))
            return false;
        for (int i = 0; i < o->path_count; i++)
            if (!set_folder(w->board->fuzz.seeds[i], o->paths[i], why))
                return false;
        WRITE(w->board->fuzz.op, "%s", o->op ? o->op : "");
    }
    return resolve_target(o, &c->workers[0], why);
}

int command_fuzz(options *o) {
    campaign c = {o};
    problem why;
    c.workers = TAKE(&c.pool, worker, o->jobs);
    c.groups = arena_keep(&c.pool, json_object());
    int status = prepare(&c, &why) ? EXIT_PASSED : complain(why.text);
    if (status == EXIT_PASSED) {
        signal(SIGINT, interrupt);
        signal(SIGTERM, interrupt);
        c.started_ns = now_ns();
        supervise(&c);
        json_t *summary = arena_keep(&c.pool, summary_of(&c));
        if (o->json)
            print_json_line(json_pack("{s:O}", "campaign", summary));
        else
            print_fields(summary, 0);
        const bool any_passed = json_integer_value(json_object_get(summary, "passed")) > 0;
        status = c.errors ? EXIT_ERROR : c.failures ? EXIT_FAILED : any_passed ? EXIT_PASSED : EXIT_NOTHING_RAN;
    }
    for (int i = 0; i < o->jobs; i++)
        worker_destroy(&c.workers[i]);
    arena_free(&c.pool);
    return status;
}
