// Says who waits on what in a block that cannot go on.
#include "emulator/machine.hpp"

namespace kiln::emulator {
namespace {

const Thread &thread_at(int index) { return block.warps[index / WARP].lanes[index % WARP]; }

std::string describe_wait(const Thread &thread) {
    if (thread.exited)
        return "";
    const char *slash = std::strrchr(thread.site.file, '/');
    return std::string(thread.waits_in) + " at " + (slash ? slash + 1 : thread.site.file) + ":" +
           std::to_string(thread.site.line) + " for " +
           (thread.object ? describe_barrier(thread.object) : "the warp's other lanes");
}

} // namespace

std::string describe_waits() {
    std::string text;
    for (int first = 0, last = 0; first < block.kernel->threads; first = ++last) {
        const std::string wait = describe_wait(thread_at(first));
        while (last + 1 < block.kernel->threads && describe_wait(thread_at(last + 1)) == wait)
            last++;
        if (wait.empty())
            continue;
        text += first == last ? " thread " + std::to_string(first) + " waits in "
                              : " threads " + std::to_string(first) + "-" + std::to_string(last) + " wait in ";
        text += wait + ";";
    }
    return text + " any other thread has exited";
}

} // namespace kiln::emulator
