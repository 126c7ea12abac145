// Disassembles the C library in its own process, with details, as a tool that hooks functions does.
#include "driver.h"

typedef struct {
    unsigned id; uint64_t address; uint16_t size; uint8_t bytes[24]; char mnemonic[32], operands[160]; void *detail;
} cs_insn;
enum { CS_OPT_DETAIL = 2, CS_OPT_ON = 3, CS_GRP_JUMP = 1, CS_GRP_CALL = 2 };
#ifdef __arm64__
enum { ARCH = 1, MODE = 0 };
#else
enum { ARCH = 3, MODE = 8 };
#endif

const struct mach_header_64 *_dyld_get_image_header(uint32_t index);
int cs_open(int arch, int mode, size_t *handle), cs_option(size_t handle, int option, size_t value), cs_close(size_t *);
size_t cs_disasm(size_t handle, const uint8_t *code, size_t size, uint64_t address, size_t count, cs_insn **out);
_Bool cs_insn_group(size_t handle, const cs_insn *, unsigned group);
int cs_regs_access(size_t handle, const cs_insn *, uint16_t *read, uint8_t *reads, uint16_t *written, uint8_t *writes);
const char *cs_reg_name(size_t handle, unsigned number);
void cs_free(cs_insn *, size_t count);

int main(void) {
    size_t handle, size;
    cs_insn *all;
    const uint8_t *code = getsectiondata(_dyld_get_image_header(1), "__TEXT", "__text", &size);
    CHECK(!cs_open(ARCH, MODE, &handle) && !cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON));
    size_t count = cs_disasm(handle, code, size, 0x4000, 0, &all);
    CHECK(count > 500);
    for (cs_insn *it = all; it < all + count; it++) {
        uint16_t read[64], written[64];
        uint8_t reads, writes;
        CHECK(!cs_regs_access(handle, it, read, &reads, written, &writes));
        int leaves = cs_insn_group(handle, it, CS_GRP_JUMP) || cs_insn_group(handle, it, CS_GRP_CALL);
        printf("%s %s; %d %d %s\n", it->mnemonic, it->operands, leaves, reads, writes ? cs_reg_name(handle, *written) : "");
    }
    cs_free(all, count);
    cs_close(&handle);
}
