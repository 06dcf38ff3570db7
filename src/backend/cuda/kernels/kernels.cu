/* Every kernel, for CUDA and HIP alike. */
#include "attention.cuh"
#include "matmul.cuh"
#include "matvec.cuh"
#include "pictures.cuh"
#include "rowwise.cuh"
