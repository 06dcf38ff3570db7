/* The list of back ends and devices, in ggml's order and under ggml's names. */
#ifndef TL_REGISTRY_H
#define TL_REGISTRY_H

#include "state.h"

#define TL_VISIBLE_VARIABLE "GGML_VK_VISIBLE_DEVICES"

/* Whether the program has neither seen the list nor changed it, and no variable does. */
bool tl_registry_is_untouched(void);

/* Copies what is known of a device. False if it is not on the list. */
bool tl_device_read(ggml_backend_dev_t device, struct ggml_backend_device *copy);

#endif
