// One of each kind of fixup. The pointers are volatile so that every one is read from its slot.
#include "libfixups.h"

#define TOP_BYTE 0x8000000000000000ul

int function_from_a_later_os(void) __attribute__((weak_import));  // The stub lists it; no loader has it.
int atoi(const char *text);                                       // No stub lists it, so it is a flat lookup.

WEAK int weak_counter = 100;
WEAK const char *weak_in_both(void) { return "executable"; }
WEAK const char *strong_in_library(void) { return "executable"; }
const char *strong_in_executable(void) { return "executable"; }
const char *only_in_executable(void) { return "executable"; }

static int square(int value) { return value * value; }
static char local_bytes[16] = "rebased";

char *volatile rebased_data = local_bytes + 2;
int (*volatile rebased_function)(int) = square;
char *volatile tagged = local_bytes + TOP_BYTE;
const char *const constant_names[] = {"zero", "one", "two", "three"};

int *volatile bound_data = &library_value;
int (*volatile bound_function)(int) = library_negate;
char *volatile addends[] = {
    library_bytes, library_bytes + 255, library_bytes + 256, library_bytes - 1, library_bytes + (1l << 32),
};

int (*volatile missing_pointer)(void) = function_from_a_later_os;
int (*volatile flat_pointer)(const char *) = atoi;
const char *(*volatile weak_pointers[])(void) = {weak_in_both, weak_in_library, strong_in_library};

// Its two pointers lie on different pages, whichever the page size.
volatile struct {
    char *first;
    char gap[0x4000];
    int *last;
} spread = {local_bytes, {0}, &library_value};

#ifdef __arm64e__
// C signs function pointers with key IA alone. These add the other keys and both kinds of diversity.
__asm(".data\n"
      ".p2align 3\n"
      "_authenticated:\n"
      ".quad _only_in_executable@AUTH(ia,42,addr)\n"
      ".quad _library_add@AUTH(ib,65535)\n"
      ".quad _rebased_data@AUTH(da,1)\n"
      ".quad _library_value@AUTH(db,7,addr)\n");
#endif

__thread int thread_value = 7;
__thread int thread_zero;

__attribute__((constructor)) static void announce(void) { puts("executable constructor"); }

int main(int argc, char **argv) {
    printf("rebases: %s %d %s\n", rebased_data, rebased_function(7), constant_names[argc & 3]);
    printf("tagged: %lx\n", (unsigned long)tagged - (unsigned long)local_bytes);
    printf("lazy bind: %d\n", library_add(2, 3));
    printf("binds: %d %d %d\n", library_value, *bound_data, bound_function(8));
    for (unsigned index = 0; index < sizeof addends / sizeof *addends; index++)
        printf("addend: %ld\n", (long)addends[index] - (long)library_bytes);
    printf("across pages: %s %d\n", spread.first, *spread.last);

    printf("weak import present: %d\n", library_optional ? library_optional() : -1);
    printf("weak import missing: %d %d\n", function_from_a_later_os ? function_from_a_later_os() : -1,
           missing_pointer == 0);
    printf("flat lookup: %d %d\n", atoi(&"x12"[argc]), flat_pointer("34"));

    printf("weak_in_both: %s, %s\n", weak_in_both(), weak_pointers[0]());
    printf("weak_in_library: %s, %s\n", weak_in_library(), weak_pointers[1]());
    printf("strong_in_library: %s, %s\n", strong_in_library(), weak_pointers[2]());
    weak_counter++;

    thread_value += argc;
    library_thread_value += argc;
    printf("thread-local: %d %d\n", thread_value, thread_zero);
    library_report();
    return 0;
}
