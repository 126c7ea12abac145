#include "cpu.h"
function _probe, 5
    unless_zero Lonward
    answer  11
Lonward:
function _landing, 5
    answer  22
