/*
 * Startup tasks, for C, C++, Objective-C and, through a bridging header, Swift.
 *
 *     MACHOREWRITE_TASK("after-first-frame", warm_caches);    at file scope
 *     machorewrite_run_stage("after-first-frame");            when that moment comes
 *
 * `machorewrite inject --task SYMBOL --stage NAME` adds the same records after the link.
 */
#ifndef MACHOREWRITE_H
#define MACHOREWRITE_H

#if __has_include(<mach-o/dyld.h>)
#include <mach-o/dyld.h>
#include <mach-o/getsect.h>
#else /* A toolchain with no SDK. */
#ifdef __cplusplus
extern "C" {
#endif
struct mach_header;
struct mach_header_64;
unsigned _dyld_image_count(void);
const struct mach_header *_dyld_get_image_header(unsigned index);
unsigned char *getsectiondata(const struct mach_header_64 *, const char *, const char *, unsigned long *);
#ifdef __cplusplus
}
#endif
#endif

/* Record format 1. */
struct machorewrite_task {
    const char *stage;
    void (*function)(void);
};

#define MACHOREWRITE_JOIN_(prefix, number) prefix##number
#define MACHOREWRITE_NAME_(number) MACHOREWRITE_JOIN_(machorewrite_task_, number)

/* AddressSanitizer would put padding between the records. */
#define MACHOREWRITE_TASK(stage, function)                                                   \
    __attribute__((used, no_sanitize("address"), section("__DATA,__startup_tasks"))) \
    static struct machorewrite_task MACHOREWRITE_NAME_(__COUNTER__) = {stage, function}

/* Runs a stage's tasks in every loaded image, in load order and then record order. Returns how many ran. */
static inline unsigned machorewrite_run_stage(const char *stage) {
    unsigned count = 0;
    for (unsigned image = 0; image < _dyld_image_count(); image++) {
#ifdef __LP64__
        const struct mach_header_64 *header = (const struct mach_header_64 *)_dyld_get_image_header(image);
#else
        const struct mach_header *header = _dyld_get_image_header(image);
#endif
        unsigned long size = 0;
        const void *records = header ? getsectiondata(header, "__DATA", "__startup_tasks", &size) : 0;
        for (unsigned long index = 0; records && index < size / sizeof(struct machorewrite_task); index++) {
            const struct machorewrite_task *task = (const struct machorewrite_task *)records + index;
            if (task->stage && task->function && __builtin_strcmp(task->stage, stage) == 0) {
                task->function();
                count++;
            }
        }
    }
    return count;
}

#endif
