// Methods are reached only through their lists, which a linker may make relative or merge.
#include "matrix.h"

id class_createInstance(Class class, unsigned long extra_bytes);

__attribute__((objc_root_class))
@interface Counter {
    Class isa;
    unsigned total;
}
+ (instancetype)create;
- (unsigned)add:(unsigned)amount;
- (Step)step;
@end

@interface Doubler : Counter
- (unsigned)directly:(unsigned)amount __attribute__((objc_direct));
@end

@interface Counter (Modes)
- (unsigned)inMode:(unsigned)mode;
@end

static unsigned plus_six(unsigned x) { return x + 6; }
static unsigned times_six(unsigned x) { return x * 6; }

@implementation Counter
+ (void)initialize {}
+ (void)load { puts("load"); }
+ (instancetype)create { return class_createInstance(self, 0); }
- (unsigned)add:(unsigned)amount { return total += amount; }
- (Step)step { return plus_six; }
@end

@implementation Doubler
- (unsigned)add:(unsigned)amount { return [super add:[self directly:amount]]; }
- (unsigned)directly:(unsigned)amount { return 2 * amount + unknown; }
- (Step)step { return times_six; }
@end

@implementation Counter (Modes)
- (unsigned)inMode:(unsigned)mode {
    switch (mode) {
    case 0: return [self add:1];
    case 1: return [self step](total);
    case 2: return mix(total, 2);
    case 3: return total = 5;
    case 4: return [self add:total] + 1;
    default: give_up("no such mode", mode);
    }
}
@end

void run_messages(void) {
    Counter *counters[] = {[Counter create], [Doubler create]};
    for (unsigned i = unknown; i < 10; i++) printf("mode %u\n", [counters[i / 5] inMode:i % 5]);
}
