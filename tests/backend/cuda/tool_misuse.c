/* Breaks one of the driver's rules, to show that the stand-in notices.
 *
 * usage: backend_cuda_misuse MISTAKE */
#include "backend/cuda/host.h"
#include "backend/cuda/kernels/threads.h"

#define BYTES 1024

static const char *mistake;

static bool makes(const char *name) {
    return strcmp(mistake, name) == 0;
}

static void upload(const tr_cu_api *cu, tr_cu_stream stream) {
    static char pageable[BYTES];
    tr_cu_address address;
    void *pinned;
    cu->MemAlloc(&address, BYTES);
    cu->MemHostAlloc(&pinned, BYTES, TR_CU_HOST_MAPPED);
    cu->MemcpyHtoDAsync(address + makes("copy past the end"),
                        makes("pageable source") ? pageable : pinned, BYTES, stream);
    if (!makes("source freed early") && !makes("pageable source"))
        cu->StreamSynchronize(stream);
    cu->MemFreeHost(pinned);
    cu->StreamSynchronize(stream);
    cu->MemFree(address);
    if (makes("freed twice"))
        cu->MemFree(address);
}

static void launch(const tr_cu_api *cu, tr_cu_stream stream) {
    uint64_t arguments[16] = {0};
    tr_cu_kernel_node form = {.grid = {1, makes("tall grid") ? 65536 : 65535, 1},
                              .block = {TR_THREADS_copy + makes("wrong block"), 1, 1},
                              .parameters = (void *[]){arguments}};
    tr_cu_module module;
    tr_cu_graph graph;
    tr_cu_node node;
    tr_cu_executable executable;
    cu->ModuleLoadData(&module, "");
    cu->ModuleGetFunction(&form.function, module, "tare_copy");
    cu->GraphCreate(&graph, 0);
    cu->GraphAddKernelNode(&node, graph, NULL, 0, &form);
    cu->GraphInstantiateWithFlags(&executable, graph, 0);
    cu->GraphDestroy(graph);
    if (makes("module unloaded early"))
        cu->ModuleUnload(module);
    cu->GraphLaunch(executable, stream);
    cu->GraphExecDestroy(executable);
    cu->StreamSynchronize(stream);
}

int main(int count, char **arguments) {
    if (count != 2)
        return 2;
    mistake = arguments[1];
    begin_tests(0, NULL);
    standin.set("hollow");
    tr_cu_api cu = cuda_api();
    tr_cu_context context, other;
    tr_cu_stream stream;
    if (!makes("not started"))
        cu.Init(0);
    cu.CtxCreate(&context, 0, 0);
    cu.StreamCreate(&stream, TR_CU_STREAM_NON_BLOCKING);
    if (makes("no context"))
        cu.CtxPopCurrent(&other);
    if (makes("another context"))
        cu.CtxCreate(&other, 0, 0);
    upload(&cu, stream);
    launch(&cu, stream);
    if (!makes("context left"))
        cu.CtxDestroy(context);
    printf("%d objects\n", (int)standin.count("objects"));
    return 0;
}
