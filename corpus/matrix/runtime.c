// What instrumented code calls. It is compiled without the flag set, and records nothing.
int __llvm_profile_runtime;
void __llvm_profile_instrument_target(void) {}
void __llvm_profile_instrument_memop(void) {}

void llvm_gcov_init(void) {}
void llvm_gcda_start_file(void) {}
void llvm_gcda_emit_function(void) {}
void llvm_gcda_emit_arcs(void) {}
void llvm_gcda_summary_info(void) {}
void llvm_gcda_end_file(void) {}

void __sanitizer_cov_trace_pc_guard_init(void) {}
void __sanitizer_cov_trace_pc_guard(void) {}
void __sanitizer_cov_8bit_counters_init(void) {}
void __sanitizer_cov_pcs_init(void) {}

void __cyg_profile_func_enter(void) {}
void __cyg_profile_func_exit(void) {}

// The last page of code is shared with constants, so all of it may be pinned. This keeps what is tested off that page.
#define EIGHT_TIMES(statement) statement statement statement statement statement statement statement statement
__attribute__((used)) void spacer(volatile unsigned *counter) { EIGHT_TIMES(EIGHT_TIMES(EIGHT_TIMES(*counter += 1000;))) }
