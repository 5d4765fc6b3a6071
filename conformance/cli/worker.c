#include "cli/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/files.h"

enum { POLL_MILLISECONDS = 50, LOG_TAIL_BYTES = 1 << 16, SECONDS_TO_OPEN = 60 };

void name_target(const settings *s, char *name, size_t size) {
    if (s->profile >= 0)
        write_text(name, size, "emu:%s", PROFILE_NAMES[s->profile]);
    else
        write_text(name, size, "%s", s->target[0] ? s->target : "none");
}

bool worker_create(worker *w, const options *o, problem *why) {
    *w = (worker){o, NULL, memfd_create("kiln-board", MFD_CLOEXEC), memfd_create("kiln-log", MFD_CLOEXEC)};
    void *shared = MAP_FAILED;
    if (w->board_file >= 0 && w->log_file >= 0 && ftruncate(w->board_file, sizeof(board)) == 0 &&
        fcntl(w->log_file, F_SETFL, O_APPEND) == 0)
        shared = mmap(NULL, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED, w->board_file, 0);
    if (shared == MAP_FAILED)
        return FAIL(why, "cannot share memory with a worker: %s", strerror(errno));
    w->board = shared;
    return true;
}

static int stop_process(worker *w, bool by_force) {
    int status = 0;
    if (!w->process)
        return status;
    if (by_force)
        kill(w->process, SIGKILL);
    close(w->socket);
    while (waitpid(w->process, &status, 0) < 0 && errno == EINTR) {
    }
    w->process = 0;
    return status;
}

void worker_destroy(worker *w) {
    if (!w->board)
        return;
    stop_process(w, w->is_busy);
    munmap(w->board, sizeof(board));
    close(w->board_file);
    close(w->log_file);
    w->board = NULL;
}

static void find_program(const options *o, char path[PATH_MAX]) {
    path_beside_program(path, o->sanitize ? "../fuzz/lib/kiln/kiln-worker" : "../lib/kiln/kiln-worker");
}

static void become_worker(const worker *w, int socket, pid_t supervisor) {
    char program[PATH_MAX], threads[32];
    find_program(w->options, program);
    const bool shares_cores = w->options->command == COMMAND_FUZZ;
    WRITE(threads, "%" PRId64, shares_cores ? 1 : most(sysconf(_SC_NPROCESSORS_ONLN) / w->options->jobs, 1));
    if (shares_cores || w->options->jobs > 1)
        setenv("OMP_NUM_THREADS", threads, false);
    setenv("OMP_WAIT_POLICY", "passive", false);
    setenv("ASAN_OPTIONS",
           "replace_intrin=0:replace_str=0:handle_segv=0:detect_leaks=0:quarantine_size_mb=4:allocator_release_to_os_"
           "interval_ms=-1:malloc_context_size=0",
           false);
    /* The terminal's interrupt is the supervisor's to handle. */
    signal(SIGINT, SIG_IGN);
    const int board_file = fcntl(w->board_file, F_DUPFD_CLOEXEC, 16), own_end = fcntl(socket, F_DUPFD_CLOEXEC, 16);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == supervisor && dup2(w->log_file, STDOUT_FILENO) >= 0 &&
        dup2(w->log_file, STDERR_FILENO) >= 0 && dup2(board_file, BOARD_DESCRIPTOR) >= 0 &&
        dup2(own_end, SOCKET_DESCRIPTOR) >= 0)
        execl(program, program, NULL);
    fprintf(stderr, "cannot start %s: %s\n", program, strerror(errno));
    _exit(EXIT_ERROR);
}

static void start_process(worker *w) {
    int ends[2];
    const pid_t supervisor = getpid();
    w->process = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (w->process < 0) {
        perror("kiln: cannot start a worker");
        exit(EXIT_ERROR);
    }
    if (w->process == 0)
        become_worker(w, ends[1], supervisor);
    close(ends[1]);
    w->socket = ends[0];
}

void worker_begin(worker *w, task what) {
    board *b = w->board;
    b->settings = w->options->settings;
    b->task = what;
    b->outcome = (outcome){0};
    b->fault[0] = '\0';
    b->busy_since = 0;
    name_target(&b->settings, b->outcome.target, sizeof b->outcome.target);
    if (ftruncate(w->log_file, 0) != 0)
        perror("kiln: cannot clear a worker's log");
    if (!w->process)
        start_process(w);
    /* If the worker is already dead, waiting for it says so. */
    send(w->socket, "", 1, MSG_NOSIGNAL);
    w->is_busy = true;
}

/* A sanitizer's own summary, or else the last line. */
static void append_last_words(const worker *w, char *message, size_t size) {
    static char tail[LOG_TAIL_BYTES];
    const off_t end = lseek(w->log_file, 0, SEEK_END);
    ssize_t length = pread(w->log_file, tail, sizeof tail - 1, most(end - (off_t)sizeof tail + 1, 0));
    while (length > 0 && tail[length - 1] == '\n')
        length--;
    tail[most(length, 0)] = '\0';
    const char *found = strstr(tail, "runtime error: ");
    found = found ? found : strstr(tail, "SUMMARY: ");
    const char *line = found ? found : tail + most(length, 0);
    while (line > tail && line[-1] != '\n')
        line--;
    if (*line && strncmp(line, "INFO: ", 6) != 0 && *line != '#')
        append_text(message, size, "; it said: %.*s", (int)least((int64_t)strcspn(line, "\n"), 400), line);
}

static void explain_death(worker *w) {
    const int status = stop_process(w, false);
    board *b = w->board;
    const verdict blame = b->busy_since ? VERDICT_CRASH : VERDICT_ERROR;
    const char *who = b->busy_since ? "the target" : "the harness's worker";
    if (WIFSIGNALED(status))
        conclude(&b->outcome, blame, strsignal(WTERMSIG(status)), "%s died of signal %d (%s)%s%s", who,
                 WTERMSIG(status), strsignal(WTERMSIG(status)), b->fault[0] ? " at " : "", b->fault);
    else
        conclude(&b->outcome, blame, "exit", "%s exited with status %d", who, WEXITSTATUS(status));
    append_last_words(w, b->outcome.message, sizeof b->outcome.message);
}

static bool has_finished(worker *w) {
    board *b = w->board;
    char turn = 0;
    const ssize_t received = recv(w->socket, &turn, 1, MSG_DONTWAIT);
    if (received == 1) {
        /* A GPU's context does not survive a fault, and a fuzzer cannot be started twice. */
        if (b->task == TASK_FUZZ || b->outcome.verdict == VERDICT_CRASH || b->outcome.verdict == VERDICT_HANG)
            stop_process(w, true);
        return true;
    }
    if (received == 0 || (errno != EAGAIN && errno != EINTR)) {
        explain_death(w);
        return true;
    }
    const int64_t since = b->busy_since;
    const double timeout = w->options->timeout + (b->task == TASK_OPEN ? SECONDS_TO_OPEN : 0);
    if (!since || (double)(now_ns() - since) * 1e-9 < timeout)
        return false;
    stop_process(w, true);
    conclude(&b->outcome, VERDICT_HANG, "watchdog", "the target was stopped after %g seconds", timeout);
    return true;
}

worker *workers_wait(worker *all, int count, int milliseconds) {
    struct pollfd *sockets = calloc((size_t)count, sizeof *sockets);
    for (int i = 0; sockets && i < count; i++)
        sockets[i] = (struct pollfd){all[i].is_busy ? all[i].socket : -1, POLLIN};
    poll(sockets, sockets ? (nfds_t)count : 0, milliseconds);
    free(sockets);
    for (worker *w = all; w < all + count; w++) {
        if (w->is_busy && has_finished(w)) {
            w->is_busy = false;
            return w;
        }
    }
    return NULL;
}

const outcome *worker_perform(worker *w, task what) {
    worker_begin(w, what);
    while (!workers_wait(w, 1, POLL_MILLISECONDS)) {
    }
    return &w->board->outcome;
}

void worker_set_case(worker *w, const json_t *json) {
    w->board->path[0] = '\0';
    w->board->case_bytes = json_dumpb(json, w->board->case_text, sizeof w->board->case_text, JSON_COMPACT);
}

static bool open_target(options *o, worker *w, const char *name, problem *why) {
    memmove(o->settings.target, name, strlen(name) + 1);
    char program[PATH_MAX];
    if (o->command == COMMAND_FUZZ && same_text(name, "emu"))
        o->sanitize = !o->no_sanitize;
    find_program(o, program);
    if (o->sanitize && access(program, X_OK) != 0)
        return FAIL(why, "this build has no sanitized emulator, which needs clang; kiln fuzz runs without it if given "
                         "--no-sanitize");
    const outcome *result = worker_perform(w, TASK_OPEN);
    if (result->verdict == VERDICT_PASS)
        return true;
    stop_process(w, true);
    return FAIL(why, "the target %s does not open: %s", name, result->message);
}

bool resolve_target(options *o, worker *w, problem *why) {
    if (o->settings.target[0])
        return open_target(o, w, o->settings.target, why);
    return (!o->sanitize && open_target(o, w, "cuda", why)) || open_target(o, w, "emu", why);
}
