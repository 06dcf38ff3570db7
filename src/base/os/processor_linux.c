/* Linux hands each process the processor's features as it starts. */
#include "base/processor.h"

#include <sys/auxv.h>

unsigned tr_arm_features(void) {
#ifdef __aarch64__
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? TR_ARM_DOT_PRODUCT : 0) |
           (getauxval(AT_HWCAP2) & HWCAP2_I8MM ? TR_ARM_I8MM : 0);
#else
    return 0;
#endif
}
