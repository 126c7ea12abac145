/* A table in a section of its own. WIDTH and the origin come from the command line. */
#include "cpu.h"
.irp n, 0, 1, 2, 3
function _handler\n
Lhandler\n:
    answer  5\n
.endr
.section __TEXT,__handlers
.p2align 3
.globl _handlers
_handlers:
.irp n, 0, 1, 2, 3
    WIDTH   Lhandler\n - ORIGIN
.endr
