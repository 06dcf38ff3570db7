/* Comparisons of what tare declares with what a vendor does. */
#ifndef TESTS_CUDA_COMPARE_H
#define TESTS_CUDA_COMPARE_H

#include <stddef.h>

#define SAME_NUMBER(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours)
#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #ours)
#define SAME_PLACE(our_type, ours, their_type, theirs)                                             \
    _Static_assert(offsetof(our_type, ours) == offsetof(their_type, theirs) &&                     \
                       sizeof(__typeof__(((our_type *)0)->ours)[1]) ==                             \
                           sizeof(__typeof__(((their_type *)0)->theirs)[1]),                       \
                   #ours)

#endif
