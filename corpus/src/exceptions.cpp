// Throws through every kind of unwind record, and uses the C++ features that hold code addresses.
#include "exceptions.h"

// Compact unwind cannot express an escape, so even this no-op sends the function to __eh_frame.
#define FORCE_DWARF_UNWIND() asm volatile(".cfi_escape 0x00")

struct Error {
    int code;
    explicit Error(int code) : code(code) {}
    virtual const char *name() const { return "Error"; }
};

struct Timeout : Error {
    using Error::Error;
    const char *name() const override { return "Timeout"; }
};

struct Unrelated {
    ~Unrelated() { puts("destroyed Unrelated"); }
};

enum Kind { NOTHING, ERROR, TIMEOUT, INTEGER, UNRELATED };

NOINLINE long thrower(long kind) {
    switch (kind) {
    case ERROR: throw Error(11);
    case TIMEOUT: throw Timeout(22);
    case INTEGER: throw 33;
    case UNRELATED: throw Unrelated();
    default: return 5;
    }
}

NOINLINE long compact_plain(long kind) { return large_frameless(kind) + kind; }

NOINLINE long dwarf_plain(long kind) {
    FORCE_DWARF_UNWIND();
    return compact_plain(kind) - kind;
}

NOINLINE long dwarf_cleanup(long kind) {
    FORCE_DWARF_UNWIND();
    Guard guard{"dwarf"};
    return dwarf_plain(kind) + 2;
}

NOINLINE long compact_cleanup(long kind) {
    Guard guard{"compact"};
    return dwarf_cleanup(kind) + 3;
}

NOINLINE long rethrow_timeouts(long kind) {
    try {
        return compact_cleanup(kind);
    } catch (Timeout &timeout) {
        printf("rethrowing %d\n", timeout.code++);
        throw;
    }
}

NOINLINE void catch_by_type(long kind) {
    try {
        printf("returned %ld\n", rethrow_timeouts(kind));
    } catch (const Error &error) {
        printf("caught %s %d\n", error.name(), error.code);
    } catch (int number) {
        printf("caught int %d\n", number);
    } catch (...) {
        puts("caught something else");
    }
}

// Overwrites callee-saved registers, which only a correct unwind record gives back to the caller.
NOINLINE long clobber_and_throw(long kind) {
#ifdef __aarch64__
    asm volatile("mov x19, #0\n mov x20, #0\n mov x21, #0\n mov x22, #0\n movi d8, #0" ::: "x19", "x20", "x21", "x22", "d8");
#else
    asm volatile("xor %%ebx, %%ebx\n xor %%r14d, %%r14d\n xor %%r15d, %%r15d" ::: "rbx", "r14", "r15");
#endif
    return thrower(kind) + 1;
}

NOINLINE void catch_in_dwarf_frame(long first, long second, long third, double fourth) {
    FORCE_DWARF_UNWIND();
    try {
        clobber_and_throw(INTEGER);
    } catch (int number) {
        printf("registers kept: %ld %ld %ld %ld\n", first, second, third, (long)(fourth * number));
    }
}

struct Shape {
    int side;
    explicit Shape(int side) : side(side) {}
    virtual int area() const = 0;
    NOINLINE int perimeter() const { return 4 * side; }
};

struct Square : Shape {
    using Shape::Shape;
    NOINLINE int area() const override { return side * side; }
};

struct Diamond : Shape {
    using Shape::Shape;
    NOINLINE int area() const override { return side * side / 2; }
};

int (Shape::*measures[])() const = {&Shape::area, &Shape::perimeter};

NOINLINE void measure(const Shape &shape) {
    printf("virtual %d, member pointers %d %d\n", shape.area(), (shape.*measures[0])(), (shape.*measures[1])());
}

struct Announcer {
    Announcer() { puts("static initializer"); }
    ~Announcer() { puts("static destructor"); }
} announcer;

int main(int argc, char **) {
    for (long kind = NOTHING; kind <= UNRELATED; kind++)
        catch_by_type(kind);
    catch_in_dwarf_frame(argc + 100, argc + 200, argc + 300, argc * 2.0);
    measure(Square(argc + 5));
    measure(Diamond(argc + 5));
    return 0;
}
