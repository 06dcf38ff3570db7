/* Tapes. Each is a command buffer with a pool of its own, so that recording takes no lock. */
#include <string.h>

#include "backend/vulkan/vulkan.h"

#define WORK_STAGES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT)
#define WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)
#define READS (VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT)

typedef struct handles {
    VkCommandPool pool;
    VkFence done;
    VkSemaphore uploaded;
    VkCommandBuffer commands;
} handles;

_Static_assert(sizeof(handles) <= sizeof(((tr_tape *)NULL)->native), "a tape holds these");

static handles handles_of(const tr_tape *tape) {
    handles h;
    memcpy(&h, tape->native, sizeof h);
    return h;
}

static void close_tape(tr_gpu *gpu, tr_tape *tape) {
    tr_vulkan *v = (tr_vulkan *)gpu;
    handles h = handles_of(tape);
    v->DestroyCommandPool(v->device, h.pool, NULL);
    v->DestroyFence(v->device, h.done, NULL);
    v->DestroySemaphore(v->device, h.uploaded, NULL);
}

/* A call that fails may leave anything in its handle, so each is kept only once it is known good.
 */
static bool open_tape(tr_vulkan *v, tr_tape *tape, tare_error *err) {
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = v->families[tape->is_upload]};
    VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkSemaphoreCreateInfo semaphore = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO};
    VkCommandBufferAllocateInfo commands = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandBufferCount = 1};
    handles made, kept = {0};
    bool ok = TR_VULKAN(v, err, CreateCommandPool, &pool, NULL, &made.pool);
    if (ok)
        kept.pool = commands.commandPool = made.pool;
    if ((ok = ok && TR_VULKAN(v, err, CreateFence, &fence, NULL, &made.done)))
        kept.done = made.done;
    if (ok && tape->is_upload &&
        (ok = TR_VULKAN(v, err, CreateSemaphore, &semaphore, NULL, &made.uploaded)))
        kept.uploaded = made.uploaded;
    ok = ok && TR_VULKAN(v, err, AllocateCommandBuffers, &commands, &kept.commands);
    memcpy(tape->native, &kept, sizeof kept);
    if (!ok)
        close_tape(&v->gpu, tape);
    return tape->is_open = ok;
}

static void put_barrier(tr_vulkan *v, const tr_tape *tape, VkPipelineStageFlags before,
                        VkAccessFlags access) {
    VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, WRITES, access};
    v->CmdPipelineBarrier(handles_of(tape).commands, WORK_STAGES, before, 0, 1, &all, 0, NULL, 0,
                          NULL);
}

static void barrier(tr_gpu *gpu, tr_tape *tape) {
    put_barrier((tr_vulkan *)gpu, tape, WORK_STAGES, READS | WRITES);
}

static bool begin(tr_gpu *gpu, tr_tape *tape, tare_error *err) {
    tr_vulkan *v = (tr_vulkan *)gpu;
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    bool ok = (tape->is_open ? TR_VULKAN(v, err, ResetCommandPool, handles_of(tape).pool, 0)
                             : open_tape(v, tape, err)) &&
              tr_vulkan_check(v, v->BeginCommandBuffer(handles_of(tape).commands, &info),
                              "vkBeginCommandBuffer", err);
    if (ok && !tape->is_upload)
        barrier(gpu, tape);
    return ok;
}

static bool launch(tr_gpu *gpu, tr_tape *tape, tr_variant variant, const tr_arguments *arguments,
                   const uint32_t grid[3], tare_error *err) {
    tr_vulkan *v = (tr_vulkan *)gpu;
    VkCommandBuffer commands = handles_of(tape).commands;
    VkPipeline pipeline;
    if (!tr_vulkan_pipeline(v, variant, &pipeline, err))
        return false;
    v->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    v->CmdPushConstants(commands, v->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof *arguments,
                        arguments);
    v->CmdDispatch(commands, grid[0], grid[1], grid[2]);
    return true;
}

static void copy(tr_gpu *gpu, tr_tape *tape, tr_span to, tr_span from) {
    ((tr_vulkan *)gpu)
        ->CmdCopyBuffer(handles_of(tape).commands, tr_vulkan_buffer_of(from.buffer),
                        tr_vulkan_buffer_of(to.buffer), 1,
                        &(VkBufferCopy){from.offset, to.offset, from.bytes});
}

static void write_data(tr_gpu *gpu, tr_tape *tape, tr_span to, const void *data) {
    ((tr_vulkan *)gpu)
        ->CmdUpdateBuffer(handles_of(tape).commands, tr_vulkan_buffer_of(to.buffer), to.offset,
                          to.bytes, data);
}

static bool end(tr_gpu *gpu, tr_tape *tape, tare_error *err) {
    tr_vulkan *v = (tr_vulkan *)gpu;
    if (!tape->is_upload)
        put_barrier(v, tape, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    return tr_vulkan_check(v, v->EndCommandBuffer(handles_of(tape).commands), "vkEndCommandBuffer",
                           err);
}

/* Nothing more is known of the queues or their semaphores, whatever the cause. */
static bool give_up(tr_vulkan *v, tare_error *err) {
    atomic_store(&v->gpu.device.is_lost, true);
    tr_mutex_lock(&v->queue_lock);
    v->DeviceWaitIdle(v->device);
    tr_mutex_unlock(&v->queue_lock);
    err->status = TARE_ERROR_DEVICE;
    return false;
}

static bool submit(tr_gpu *gpu, tr_tape *tape, const tr_tape *after, tare_error *err) {
    tr_vulkan *v = (tr_vulkan *)gpu;
    handles h = handles_of(tape);
    VkSemaphore awaited = after ? handles_of(after).uploaded : VK_NULL_HANDLE;
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .waitSemaphoreCount = after != NULL,
                         .pWaitSemaphores = &awaited,
                         .pWaitDstStageMask = &(VkPipelineStageFlags){WORK_STAGES},
                         .commandBufferCount = 1,
                         .pCommandBuffers = &h.commands,
                         .signalSemaphoreCount = tape->is_upload,
                         .pSignalSemaphores = &h.uploaded};
    if (!TR_VULKAN(v, err, ResetFences, 1, &h.done))
        return give_up(v, err);
    tr_mutex_lock(&v->queue_lock);
    VkResult result = v->QueueSubmit(v->queues[tape->is_upload], 1, &info, h.done);
    tr_mutex_unlock(&v->queue_lock);
    return tr_vulkan_check(v, result, "vkQueueSubmit", err) || give_up(v, err);
}

static bool wait_for(tr_gpu *gpu, tr_tape *tape, tare_error *err) {
    tr_vulkan *v = (tr_vulkan *)gpu;
    VkFence done = handles_of(tape).done;
    return TR_VULKAN(v, err, WaitForFences, 1, &done, true, UINT64_MAX) || give_up(v, err);
}

const tr_gpu_interface *tr_vulkan_interface(void) {
    static const tr_gpu_interface calls = {.open_buffer = tr_vulkan_open_buffer,
                                           .close_buffer = tr_vulkan_close_buffer,
                                           .begin = begin,
                                           .close_tape = close_tape,
                                           .launch = launch,
                                           .copy = copy,
                                           .write = write_data,
                                           .barrier = barrier,
                                           .end = end,
                                           .submit = submit,
                                           .wait = wait_for};
    return &calls;
}
