#include "cpu.h"
function _nothing
    ret
function _probe
#ifdef __arm64__
    mov     x9, x30
#endif
    CALL    _nothing
function _rest
#ifdef __arm64__
    mov     x30, x9
#endif
    answer  33
