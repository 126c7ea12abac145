// An app in miniature: 256 feature functions, of which a scattered few run at launch.
// With the argument "all" it then runs every one of them.
#include "churn.h"
#include "system.h"

#define ACTIONS(X, feature, first)                                                                    \
    X(feature, configure, first + 0) X(feature, open, first + 1) X(feature, load, first + 2)          \
    X(feature, parse, first + 3) X(feature, validate, first + 4) X(feature, refresh, first + 5)       \
    X(feature, layout, first + 6) X(feature, draw, first + 7) X(feature, sync, first + 8)             \
    X(feature, retry, first + 9) X(feature, migrate, first + 10) X(feature, export, first + 11)       \
    X(feature, save, first + 12) X(feature, purge, first + 13) X(feature, report, first + 14)         \
    X(feature, close, first + 15)

#define FEATURES(X)                                                                                   \
    ACTIONS(X, account, 0) ACTIONS(X, analytics, 16) ACTIONS(X, cache, 32) ACTIONS(X, camera, 48)     \
    ACTIONS(X, chat, 64) ACTIONS(X, database, 80) ACTIONS(X, feed, 96) ACTIONS(X, fonts, 112)         \
    ACTIONS(X, images, 128) ACTIONS(X, maps, 144) ACTIONS(X, network, 160) ACTIONS(X, payments, 176)  \
    ACTIONS(X, search, 192) ACTIONS(X, settings, 208) ACTIONS(X, theme, 224) ACTIONS(X, window, 240)

enum { FEATURE_COUNT = 256 };

unsigned salt = 17;
unsigned calls;
const char *last_call;
unsigned results[2048];  // Zero-fill that ends __DATA and reaches past its first 4 KiB.

#define DEFINE(feature, action, index)                        \
    NOINLINE unsigned feature##_##action(unsigned value) {    \
        calls++;                                              \
        last_call = #feature "_" #action;                     \
        return results[index] = churn(value + salt, index);   \
    }
FEATURES(DEFINE)

#define ADDRESS(feature, action, index) feature##_##action,
unsigned (*const features[FEATURE_COUNT])(unsigned) = {FEATURES(ADDRESS)};

// Writable and exported, so that the calls stay indirect.
unsigned (*first_screen[])(unsigned) = {window_open, theme_load, fonts_load, feed_layout, images_parse, window_draw};

void task_one(void) { puts("task one"); }

void task_two(void) { puts("task two"); }

__attribute__((constructor)) static void before_main(void) {
    salt = analytics_configure(1) % 1000;
    printf("constructor: salt %u\n", salt);
}

NOINLINE void run_startup_tasks(void) {
    unsigned long size = 0;
    void (**tasks)(void) = (void (**)(void))getsectiondata(&_mh_execute_header, "__DATA", "__startup", &size);
    for (unsigned long index = 0; tasks && index < size / sizeof *tasks; index++)
        tasks[index]();
}

NOINLINE unsigned handle_event(unsigned event, unsigned value) {
    switch (event) {
    case 0: return network_refresh(value) + 1;
    case 1: return chat_sync(value) ^ 2;
    case 2: return feed_refresh(value) * 3;
    case 3: return search_configure(value) - 4;
    case 4: return maps_configure(value) >> 1;
    case 5: return payments_validate(value) | 6;
    default: return value;
    }
}

NOINLINE void show(const char *stage, unsigned value) {
    printf("%s: %08x after %u calls, last %s\n", stage, value, calls, last_call);
}

int main(int argc, char **argv) {
    run_startup_tasks();

    unsigned value = settings_parse(settings_load(1));
    value = cache_open(database_migrate(database_open(value)));
    value = camera_configure(account_validate(account_load(network_configure(value))));
    show("services", value);

    for (unsigned index = 0; index < sizeof first_screen / sizeof *first_screen; index++)
        value = first_screen[index](value);
    show("first screen", value);

    for (unsigned event = 0; event < 7; event++)
        value = handle_event(event, value);
    show("events", value);

    if (argc > 1 && strcmp(argv[1], "all") == 0) {
        for (unsigned index = 0; index < FEATURE_COUNT; index++)
            value = features[index](value);
        show("every feature", value);
    }
    return 0;
}
