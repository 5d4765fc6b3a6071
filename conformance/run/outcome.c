#include "run/outcome.h"

#include <stdarg.h>

const char *const VERDICT_NAMES[] = {"pass", "declined", "skipped", "wrong", "crash", "hang", "refused", "error"};

bool conclude(outcome *result, verdict v, const char *symptom, const char *format, ...) {
    result->verdict = v;
    WRITE(result->symptom, "%s", symptom);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result->message, sizeof result->message, format, arguments);
    va_end(arguments);
    return false;
}
