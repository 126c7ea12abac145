// Classes, a category and message sends on a root class of our own, so that no framework is needed.
#include "system.h"

id class_createInstance(Class class, unsigned long extra_bytes);

// This compiler does not emit selector stubs, but a call to such a name makes the linker build one.
int send_area(id receiver) __asm("_objc_msgSend$area");
int send_corners(id receiver) __asm("_objc_msgSend$corners");

__attribute__((objc_root_class))
@interface Root {
    Class isa;
}
+ (instancetype)create;
+ (const char *)kind;
@end

@interface Square : Root {
    int side;
}
- (void)setSide:(int)length;
- (int)area;
- (int)corners;
@end

@interface Cube : Square
@end

@interface Square (Scaling)
+ (int)largestScale;
- (int)areaScaledBy:(int)scale plus:(int)extra;
@end

// Cube comes before its superclass here, yet its +load must run after it.
@implementation Cube
+ (void)load { puts("+[Cube load]"); }
+ (const char *)kind { return "cube"; }
- (int)area { return 6 * [super area]; }
- (int)corners { return 8; }
@end

@implementation Root
+ (void)load { puts("+[Root load]"); }
// Apple's runtime sends this before any other message, and aborts if nothing answers.
+ (void)initialize {}
+ (instancetype)create { return class_createInstance(self, 0); }
+ (const char *)kind { return "root"; }
@end

@implementation Square (Scaling)
+ (void)load { puts("+[Square(Scaling) load]"); }
+ (int)largestScale { return 10; }
- (int)areaScaledBy:(int)scale plus:(int)extra { return [self area] * scale * scale + extra; }
@end

@implementation Square
+ (void)load { puts("+[Square load]"); }
- (void)setSide:(int)length { side = length; }
- (int)area { return side * side; }
- (int)corners { return 4; }
@end

__attribute__((constructor)) static void after_load(void) { puts("constructor"); }

NOINLINE static void describe(Square *shape) {
    [shape setSide:3];
    printf("area %d, scaled %d\n", [shape area], [shape areaScaledBy:2 plus:1]);
    printf("area %d, corners %d\n", send_area(shape), send_corners(shape));
}

int main(void) {
    printf("kinds: %s %s %s\n", [Root kind], [Square kind], [Cube kind]);
    printf("largest scale: %d\n", [Cube largestScale]);
    describe([Square create]);
    describe([Cube create]);
    describe(0);
    return 0;
}
