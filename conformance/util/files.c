#include "util/files.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

bool new_file_begin(new_file *file, const char *path, problem *why) {
    file->path = path;
    WRITE(file->draft, "%s.%d.draft", path, (int)getpid());
    file->stream = fopen(file->draft, "wbe");
    return file->stream || FAIL(why, "cannot write %s: %s", path, strerror(errno));
}

bool new_file_commit(new_file *file, problem *why) {
    const bool written = !ferror(file->stream);
    if (fclose(file->stream) == 0 && written && rename(file->draft, file->path) == 0)
        return true;
    WRITE(why->text, "cannot write %s: %s", file->path, strerror(errno));
    unlink(file->draft);
    return false;
}

bool make_folder(const char *path, problem *why) {
    char parent[PATH_MAX];
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        WRITE(parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0777);
    }
    struct stat status;
    if (mkdir(path, 0777) == 0 || (errno == EEXIST && stat(path, &status) == 0 && S_ISDIR(status.st_mode)))
        return true;
    return FAIL(why, "cannot make the folder %s: %s", path, strerror(errno));
}

void path_beside_program(char path[PATH_MAX], const char *relative) {
    char program[PATH_MAX] = "";
    const char *slash = readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    write_text(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - program) : 0, program, relative);
}

const char *shell_quoted(arena *pool, const char *text) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@";
    if (*text && text[strspn(text, plain)] == '\0')
        return text;
    char *quoted = TAKE(pool, char, 4 * (int64_t)strlen(text) + 3), *end = quoted;
    *end++ = '\'';
    for (; *text; text++) {
        if (*text == '\'')
            end = stpcpy(end, "'\\'");
        *end++ = *text;
    }
    *end = '\'';
    return quoted;
}
