// A process with one thread, in the C locale, at a fixed time, so that every run is the same.
#include "libc.h"

int strncmp(const char *left, const char *right, size_t size);

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(pthread_mutex_init) SUCCEEDS(pthread_mutex_destroy) SUCCEEDS(pthread_mutex_lock) SUCCEEDS(pthread_mutex_unlock)
SUCCEEDS(pthread_rwlock_init) SUCCEEDS(pthread_rwlock_destroy) SUCCEEDS(pthread_rwlock_rdlock)
SUCCEEDS(pthread_rwlock_wrlock) SUCCEEDS(pthread_rwlock_unlock) SUCCEEDS(pthread_cond_init)
SUCCEEDS(pthread_cond_destroy) SUCCEEDS(pthread_cond_signal) SUCCEEDS(pthread_cond_broadcast) SUCCEEDS(pthread_key_delete)
SUCCEEDS(getuid) SUCCEEDS(geteuid) SUCCEEDS(getgid) SUCCEEDS(getegid) SUCCEEDS(freelocale)

#define FINDS_NOTHING(name) void *name(void) { return NULL; }
FINDS_NOTHING(dladdr) FINDS_NOTHING(dlerror)

int pthread_equal(void *left, void *right) { return left == right; }

int pthread_once(long *signature_and_state, void (*function)(void)) {
    if (!signature_and_state[1]++) function();
    return 0;
}

static void *specific[64];
static size_t key_count;
int pthread_key_create(size_t *key) { return (*key = ++key_count) >= sizeof specific / sizeof *specific; }
void *pthread_getspecific(size_t key) { return specific[key]; }
int pthread_setspecific(size_t key, void *value) { return specific[key] = value, 0; }

// An app's launch ends long before its exit, so handlers are not run.
SUCCEEDS(atexit)

static int error_number;
int *__error(void) { return &error_number; }

void *__stdinp, *__stdoutp, *__stderrp;
void *fopen(void) { return error_number = 2 /* ENOENT */, NULL; }
const char *strerror(void) { return "error"; }

const char *setlocale(void) { return "C"; }
const char *newlocale(void) { return "C"; }
const char *uselocale(void) { return "C"; }

const char **localeconv(void) {
    static const char *decimal_point = ".";
    return &decimal_point;
}

enum { NOW = 1700000000 };
long clock(void) { return 0; }
long time(long *out) { return out ? *out = NOW : NOW; }
int gettimeofday(long *out) { return out[0] = NOW, out[1] = 0; }

int CCRandomGenerateBytes(uint8_t *out, size_t size) {
    static uint32_t state;
    while (size--) *out++ = (state = state * 1664525 + 1013904223) >> 24;
    return 0;
}

// The only lookup that succeeds is that of getentropy, in the whole process.
void *dlopen(const char *path) { return path ? NULL : &error_number; }
void *dlsym(void *handle, const char *name) { return strncmp(name, "getentropy", 11) ? NULL : CCRandomGenerateBytes; }
SUCCEEDS(dlclose)

// Every optional feature of the processor is there, and nothing else is known.
int sysctlbyname(const char *name, int *value) { return strncmp(name, "hw.optional.", 12) ? -1 : (*value = 1, 0); }

// It must keep every register. The emulator's stack has no guard page to probe for.
__asm__(".text\n.globl ___chkstk_darwin\n.globl ____chkstk_darwin\n.p2align 2\n___chkstk_darwin:\n____chkstk_darwin: ret");
