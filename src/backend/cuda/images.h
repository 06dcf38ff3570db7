/* The compiled kernels. The build writes the file that holds them. */
#ifndef TR_BACKEND_CUDA_IMAGES_H
#define TR_BACKEND_CUDA_IMAGES_H

typedef struct tr_cuda_image {
    const void *data;    /* NULL if the build had no compiler for them */
    const char *targets; /* the cards, for messages */
    int least_driver;    /* as cuDriverGetVersion counts */
} tr_cuda_image;

tr_cuda_image tr_image_for_cuda(void);
tr_cuda_image tr_image_for_hip(void);

#endif
