// The program that is all compiled code.
#include "matrix.h"

int main(void) {
    run_switches();
    run_pointers();
    run_classes();
    run_messages();
    give_up("done", unknown);
}
