#include "core/observer.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/status.h"

#define DUMP_LIBRARY "libkiln_dump.so"

static void *open_dump_library(void) {
    static const char anchor = 0;
    Dl_info self;
    const char *slash = dladdr(&anchor, &self) ? strrchr(self.dli_fname, '/') : NULL;
    char beside[PATH_MAX];
    snprintf(beside, sizeof beside, "%.*s" DUMP_LIBRARY, slash ? (int)(slash + 1 - self.dli_fname) : 0,
             slash ? self.dli_fname : "");
    void *library = dlopen(beside, RTLD_NOW);
    return library ? library : dlopen(DUMP_LIBRARY, RTLD_NOW);
}

kiln_status kiln_find_observer(kiln_observer **observer) {
    const char *folder = secure_getenv("KILN_DUMP");
    *observer = NULL;
    if (!folder || !*folder)
        return KILN_OK;
    void *library = open_dump_library();
    if (library)
        *observer = (kiln_observer *)dlsym(library, KILN_OBSERVER_SYMBOL);
    return *observer ? KILN_OK : KILN_DECLINE("KILN_DUMP is set, but " DUMP_LIBRARY " does not load: %s", dlerror());
}
