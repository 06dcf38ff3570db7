/* Windows 10 reports the dot product, but has no query for i8mm. */
#include "base/processor.h"

#include "base/os/api_windows.h"

unsigned tr_arm_features(void) {
    enum { ARM_V82_DOT_PRODUCT = 43 }; /* older headers lack its name */
    return IsProcessorFeaturePresent(ARM_V82_DOT_PRODUCT) ? TR_ARM_DOT_PRODUCT : 0;
}
