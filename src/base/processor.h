/* What an Arm processor can run. Unlike on x86, only the system can say. */
#ifndef TR_BASE_PROCESSOR_H
#define TR_BASE_PROCESSOR_H

enum { TR_ARM_DOT_PRODUCT = 1, TR_ARM_I8MM = 2 };

/* A sum of the above; 0 on any other processor. */
unsigned tr_arm_features(void);

#endif
