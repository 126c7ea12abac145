// The library half of the fixups program. It is linked at address 0, unlike the executable.
#include "libfixups.h"

char library_bytes[512] = {1};
int library_value = 42;
__thread int library_thread_value = 70;
WEAK int weak_counter = 200;

int library_add(int left, int right) { return left + right; }
int library_negate(int value) { return -value; }
int library_optional(void) { return 9; }

WEAK const char *weak_in_both(void) { return "library"; }
WEAK const char *weak_in_library(void) { return "library"; }
WEAK const char *strong_in_executable(void) { return "library"; }
const char *strong_in_library(void) { return "library"; }

static int twice(int value) { return 2 * value; }

int (*volatile library_rebased_function)(int) = twice;
const char *(*volatile library_weak_pointer)(void) = weak_in_both;
int *volatile library_counter_pointer = &weak_counter;

// Too large for a chained pointer, small enough for the 32-bit import format, which the executable cannot use.
char *volatile library_addend = (char *)&weak_counter + 300;

__attribute__((constructor)) static void announce(void) { puts("library constructor"); }

void library_report(void) {
    printf("library rebase: %d\n", library_rebased_function(21));
    printf("library sees weak_in_both: %s, %s\n", weak_in_both(), library_weak_pointer());
    printf("library sees strong_in_executable: %s\n", strong_in_executable());
    printf("library sees weak_counter: %d, %d\n", weak_counter, *library_counter_pointer);
    printf("library flat lookup: %s\n", only_in_executable());
    printf("library addend: %ld\n", library_addend - (char *)&weak_counter);
    printf("library thread-local: %d\n", library_thread_value);
}
