#include "cli/print.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>

#include "case/json_text.h"
#include "util/files.h"

void print_safely(FILE *stream, const char *text) {
    for (; *text; text++)
        fputc(iscntrl((unsigned char)*text) ? '?' : *text, stream);
}

int complain(const char *text) {
    fputs("kiln: ", stderr);
    print_safely(stderr, text);
    fputc('\n', stderr);
    return EXIT_ERROR;
}

void print_json_line(json_t *object) {
    json_dumpf(object, stdout, JSON_REAL_PRECISION(12));
    putchar('\n');
    fflush(stdout);
    json_decref(object);
}

static const char *repeat_command(arena *pool, const options *o, const char *path, const outcome *result) {
    const settings *s = &o->settings;
    const char *command = shell_quoted(pool, program_invocation_name);
    const char *file = shell_quoted(pool, path[0] == '-' ? arena_text(pool, "./%s", path) : path);
    command = o->command == COMMAND_JUDGE
                  ? arena_text(pool, "%s judge %s", command, file)
                  : arena_text(pool, "%s run %s --target %s%s", command, file, shell_quoted(pool, result->target),
                               o->sanitize ? " --sanitize" : "");
    if (s->engine != ENGINE_AUTO)
        command = arena_text(pool, "%s --engine %s", command, ENGINE_NAMES[s->engine]);
    if (s->candidate[0])
        command = arena_text(pool, "%s --candidate %s", command, s->candidate);
    if (s->reference != REFERENCE_AUTO)
        command = arena_text(pool, "%s --reference %s", command, s->reference == REFERENCE_CPU ? "cpu" : "cublas");
    if (s->has_tolerance)
        command = arena_text(pool, "%s --atol %.9g --rtol %.9g", command, s->atol, s->rtol);
    if (same_text(result->symptom, "watchdog"))
        command = arena_text(pool, "%s --timeout %g", command, o->timeout);
    return command;
}

static void print_as_json(const char *path, const outcome *result, const char *repeat) {
    const timing *t = &result->timing;
    json_t *line = json_object();
    json_set_text(line, "case", path);
    json_set_text(line, "verdict", VERDICT_NAMES[result->verdict]);
    json_set_text(line, "target", result->target);
    json_set_text(line, "engine", result->engine);
    json_set_text(line, "candidate", result->candidate);
    json_set_text(line, "message", result->message);
    if (t->device_us > 0) {
        json_set_real(line, "device_us", t->device_us);
        json_set_real(line, "host_us", t->host_us);
        json_set_real(line, "tflops", t->flops / t->device_us * 1e-6);
        json_set_real(line, "gb_per_s", t->bytes_moved / t->device_us * 1e-3);
        json_set_integer(line, "workspace_bytes", (int64_t)t->workspace_bytes);
        json_set_integer(line, "device_bytes", (int64_t)t->device_bytes);
    } else {
        json_object_set_new(line, "power", json_boolean(result->has_power));
        json_object_set_new(line, "error_ratio",
                            isfinite(result->error_ratio) ? json_real(result->error_ratio) : json_null());
    }
    if (repeat) {
        json_set_text(line, "symptom", result->symptom);
        json_set_text(line, "repeat", repeat);
    }
    print_json_line(line);
}

static void print_as_text(const char *path, const outcome *result, const char *repeat) {
    const timing *t = &result->timing;
    const char *ran = result->candidate[0] ? result->candidate : result->engine;
    printf("%-8s ", t->device_us > 0 ? "timed" : VERDICT_NAMES[result->verdict]);
    print_safely(stdout, path);
    fputs("  [", stdout);
    print_safely(stdout, result->target);
    fputs(*ran ? ", " : "", stdout);
    print_safely(stdout, ran);
    putchar(']');
    if (t->device_us > 0)
        printf("  %.1f us, %.1f TFLOP/s, %.0f GB/s; host %.1f us; workspace %.0f bytes", t->device_us,
               t->flops / t->device_us * 1e-6, t->bytes_moved / t->device_us * 1e-3, t->host_us, t->workspace_bytes);
    else if (result->verdict == VERDICT_PASS && !result->message[0])
        printf("  error %.2f of the bound%s", result->error_ratio, result->has_power ? "" : "; no power");
    if (result->message[0]) {
        fputs(result->verdict >= VERDICT_WRONG ? "\n         " : "  ", stdout);
        print_safely(stdout, result->message);
    }
    if (repeat) {
        fputs("\n         repeat with: ", stdout);
        print_safely(stdout, repeat);
    }
    putchar('\n');
    fflush(stdout);
}

void print_outcome(const options *o, const char *path, const outcome *result) {
    arena pool = {0};
    const char *repeat = is_failure(result->verdict) ? repeat_command(&pool, o, path, result) : NULL;
    (o->json ? print_as_json : print_as_text)(path, result, repeat);
    arena_free(&pool);
}
