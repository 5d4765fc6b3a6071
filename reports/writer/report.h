/* kiln report: gathers results into one model, which is report.json, and writes the page and the XML from it. */
#ifndef KILN_REPORTS_REPORT_H
#define KILN_REPORTS_REPORT_H

#include "run/tally.h"

enum { REPORT_VERSION = 1, MOST_INPUT_BYTES = 1 << 30 };

/* A matrix is keyed by operator, engine, type and class. */
enum { MATRIX_DEPTH = 4 };

typedef struct report {
    arena pool;
    json_t *model;         /* docs/reports.md describes it. */
    json_t *cases;         /* For each of the model's targets, its cases' lines. */
    json_t *campaigns;     /* By id: the latest record of each. */
    json_t *fuzz_findings; /* Lines that a campaign printed, in case its record never came. */
    json_t *source_lines;  /* By file and line: whether it ran. */
} report;

void report_begin(report *r);
bool report_add_record(report *r, json_t *record, problem *why);
void report_finish(report *r);

/* Each takes a file's text, which it cuts up. */
bool read_results(report *r, char *text, problem *why);
bool read_lcov(report *r, char *text, problem *why);
bool read_speed_tables(report *r, const char *path, char *text, problem *why);
void sum_source_lines(report *r);

void write_page(FILE *out, const report *r);
void write_junit(FILE *out, const report *r);

/* Such as "cuda (NVIDIA H100, driver 580.65)". */
const char *describe_target(arena *pool, const json_t *target);

/* Makes an empty list if there is none. */
json_t *json_list(json_t *object, const char *key);

#endif
