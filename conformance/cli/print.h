/* Outcomes as text or as JSON lines. */
#ifndef KILN_CLI_PRINT_H
#define KILN_CLI_PRINT_H

#include "cli/options.h"

void print_outcome(const options *o, const char *path, const outcome *result);

/* Takes over the reference. */
void print_json_line(json_t *object);

/* Control characters, which a case's name or note could use to rewrite a terminal, become '?'. */
void print_safely(FILE *stream, const char *text);

/* Prints "kiln: " and the text, and returns EXIT_ERROR. */
int complain(const char *text);

#endif
