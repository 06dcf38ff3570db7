/* The kernels of KERNEL_SOURCE. The sanitizer guards a static variable only if its function is not
 * external, which the namespace sees to. */
#include "emulator.h"

namespace {
#include KERNEL_SOURCE
}
