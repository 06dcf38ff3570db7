# The kernels of the CUDA and HIP back ends, where their compilers are at hand. Their C always builds,
# and their drivers are opened at run time.
set(has_drivers ON)
if(APPLE)
    set(has_drivers OFF)
endif()
option(TARE_CUDA "Build CUDA's kernels, if nvcc is found" ${has_drivers})
option(TARE_HIP "Build HIP's kernels, if clang 19 is found" ${has_drivers})
option(TARE_EMPTY_IMAGES "Embed placeholders, for a build that meets only a stand-in driver" OFF)
option(TARE_ONE_GPU_ARCH "Compile for one card of each maker, which is enough for the tests" OFF)
set(TARE_CUDA_ARCHS 75 80 90 100 120 CACHE STRING "Compute capabilities; 80 serves 86 and 89 too")
set(TARE_HIP_ARCHS gfx906 gfx90a gfx942 gfx1030 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201
    CACHE STRING "AMD's targets")

if(TARE_ONE_GPU_ARCH)
    set(TARE_CUDA_ARCHS 80)
    set(TARE_HIP_ARCHS gfx1100)
endif()

set(cuda_folder ${PROJECT_SOURCE_DIR}/src/backend/cuda)
set(image_folder ${PROJECT_BINARY_DIR}/images)
file(MAKE_DIRECTORY ${image_folder})
file(GLOB kernel_sources CONFIGURE_DEPENDS ${cuda_folder}/kernels/*)
list(APPEND kernel_sources ${PROJECT_SOURCE_DIR}/src/backend/gpu/kernels.h)

# The arguments are a compiler's command. With none, the back end has no kernels.
function(add_image name targets least_driver)
    set(image ${image_folder}/${name}.bin)
    set(items "#include \"${name}.inc\"")
    set(data bytes)
    if(ARGN)
        add_custom_command(OUTPUT ${image_folder}/${name}.inc
            COMMAND ${ARGN} -std=c++17 -I${PROJECT_SOURCE_DIR}/src -o ${image}
                ${cuda_folder}/kernels/kernels.cu
            COMMAND ${CMAKE_COMMAND} -DFROM=${image} -DTO=${image_folder}/${name}.inc
                -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
            DEPENDS ${kernel_sources}
            COMMENT "Compiling the ${name} kernels for ${targets}"
            VERBATIM)
        target_sources(tare_objects PRIVATE ${image_folder}/${name}.inc)
    else()
        set(items 0)
        if(NOT TARE_EMPTY_IMAGES)
            set(data "(const void *)0")
        endif()
    endif()
    file(CONFIGURE OUTPUT ${image_folder}/${name}.c CONTENT [[
#include "backend/cuda/images.h"

tr_cuda_image tr_image_for_@name@(void) {
    _Alignas(64) static const unsigned char bytes[] = {
@items@
    };
    (void)bytes;
    return (tr_cuda_image){@data@, "@targets@", @least_driver@};
}
]] @ONLY)
    target_sources(tare_objects PRIVATE ${image_folder}/${name}.c)
endfunction()

if(TARE_KERNELS_FROM)
    foreach(name cuda hip)
        string(TOUPPER ${name} backend)
        set(TARE_HAS_${backend} ${TARE_${backend}})
        if(TARE_${backend})
            target_sources(tare_objects PRIVATE ${TARE_KERNELS_FROM}/images/${name}.c)
        else()
            add_image(${name} "no card" 0)
        endif()
    endforeach()
    return()
endif()

set(TARE_HAS_CUDA OFF)
set(TARE_HAS_HIP OFF)
if(NOT TARE_EMPTY_IMAGES AND NOT CMAKE_CROSSCOMPILING)
    find_program(TARE_NVCC nvcc HINTS $ENV{CUDA_PATH}/bin /usr/local/cuda/bin)
    find_program(TARE_HIP_CLANG NAMES clang-19 clang-20 clang-21)
    find_program(TARE_HIP_LINKER NAMES lld-19 lld-20 lld-21)
    find_program(TARE_HIP_BUNDLER
        NAMES clang-offload-bundler-19 clang-offload-bundler-20 clang-offload-bundler-21)
    # The bundler runs the one beside it, or else that on the path.
    find_program(TARE_HIP_OBJCOPY NAMES llvm-objcopy-19 llvm-objcopy-20 llvm-objcopy-21 llvm-objcopy)
    if(TARE_CUDA AND TARE_NVCC)
        execute_process(COMMAND ${TARE_NVCC} --version OUTPUT_VARIABLE nvcc_says)
        execute_process(COMMAND ${TARE_NVCC} --list-gpu-code OUTPUT_VARIABLE nvcc_codes)
        if(nvcc_says MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
            set(TARE_HAS_CUDA ON)
            set(cuda_major ${CMAKE_MATCH_1})
        endif()
    endif()
    if(TARE_HIP AND TARE_HIP_CLANG AND TARE_HIP_LINKER AND TARE_HIP_BUNDLER AND TARE_HIP_OBJCOPY)
        set(TARE_HAS_HIP ON)
    endif()
    if(TARE_CUDA AND NOT TARE_HAS_CUDA)
        list(APPEND left_out "CUDA (needs nvcc 12 or later)")
    endif()
    if(TARE_HIP AND NOT TARE_HAS_HIP)
        list(APPEND left_out "HIP (needs clang-19, lld-19, clang-tools-19 and llvm-19)")
    endif()
endif()

# A kernel that spills registers, or keeps an array in local memory, fails the build.
if(TARE_HAS_CUDA)
    set(nvcc ${TARE_NVCC} -fatbin --threads 0 -Xfatbin -compress-all -Werror all-warnings
        -Xptxas -warn-spills,-warn-lmem-usage,-Werror)
    # The source tells apart Turing, Ampere and Hopper. The newest PTX serves later cards too.
    foreach(arch ${TARE_CUDA_ARCHS})
        if(nvcc_codes MATCHES "sm_${arch}[\r\n]")
            set(source_arch 75)
            foreach(known 80 90)
                if(arch GREATER_EQUAL known)
                    set(source_arch ${known})
                endif()
            endforeach()
            list(APPEND source_archs ${source_arch})
            list(APPEND codes_of_${source_arch} sm_${arch})
            string(APPEND cuda_targets "sm_${arch} ")
        endif()
    endforeach()
    if(NOT source_archs)
        message(FATAL_ERROR "${TARE_NVCC} knows none of TARE_CUDA_ARCHS: ${TARE_CUDA_ARCHS}")
    endif()
    list(REMOVE_DUPLICATES source_archs)
    list(SORT source_archs)
    list(GET source_archs -1 newest)
    list(APPEND codes_of_${newest} compute_${newest})
    foreach(arch ${source_archs})
        list(JOIN codes_of_${arch} , codes)
        list(APPEND nvcc -gencode arch=compute_${arch},code=[${codes}])
    endforeach()
    add_image(cuda "${cuda_targets}and later" ${cuda_major}000 ${nvcc})
else()
    add_image(cuda "no card" 12000)
endif()

if(TARE_HAS_HIP)
    list(TRANSFORM TARE_HIP_ARCHS PREPEND --offload-arch= OUTPUT_VARIABLE hip_flags)
    list(JOIN TARE_HIP_ARCHS " " hip_targets)
    add_image(hip "${hip_targets}" 0 ${TARE_HIP_CLANG} -x hip --cuda-device-only -nogpuinc -nogpulib
        -O3 -fno-strict-aliasing -Wall -Werror -Wframe-larger-than=0 ${hip_flags})
else()
    add_image(hip "no card" 0)
endif()
