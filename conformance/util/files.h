/* Files and paths. */
#ifndef KILN_UTIL_FILES_H
#define KILN_UTIL_FILES_H

#include <limits.h>

#include "util/arena.h"

/* A file that appears whole or not at all. */
typedef struct new_file {
    FILE *stream;
    const char *path;
    char draft[PATH_MAX];
} new_file;

bool new_file_begin(new_file *file, const char *path, problem *why);
bool new_file_commit(new_file *file, problem *why);

/* Makes its parents too. */
bool make_folder(const char *path, problem *why);

/* `relative` to the folder of the running program. */
void path_beside_program(char path[PATH_MAX], const char *relative);

/* The text as one word for a POSIX shell. */
const char *shell_quoted(arena *pool, const char *text);

#endif
