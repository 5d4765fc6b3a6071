/* The planted faults that need a kernel or the runtime. */
#ifndef KILN_TESTS_PLANTED_ON_DEVICE_H
#define KILN_TESTS_PLANTED_ON_DEVICE_H

#ifdef __cplusplus
extern "C" {
#endif

/* Does nothing on the emulator, whose runtime cannot allocate. */
void allocate_on_device(void *stream);

/* Waits on an mbarrier that nobody arrives at. A GPU gives up after 4 seconds. */
void deadlock_on_device(void *stream);

#ifdef __cplusplus
}
#endif
#endif
