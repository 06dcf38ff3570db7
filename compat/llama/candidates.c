/* Orders and weighs a sampler's candidates, in place. */
#include <math.h>

#include "sampler.h"

static bool comes_before(const llama_token_data *a, const llama_token_data *b) {
    return a->logit > b->logit || (a->logit == b->logit && a->id < b->id);
}

static void swap(llama_token_data *a, llama_token_data *b) {
    llama_token_data held = *a;
    *a = *b;
    *b = held;
}

/* The heap's root is the item that comes last. */
static void sift_down(llama_token_data *heap, size_t size, size_t at) {
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && comes_before(&heap[child], &heap[child + 1]);
        if (!comes_before(&heap[at], &heap[child]))
            return;
        swap(&heap[at], &heap[child]);
    }
}

void tl_sort_front(tl_candidates *candidates, size_t count) {
    llama_token_data *data = candidates->data;
    if (candidates->sorted || !count)
        return;
    for (size_t i = count / 2; i-- > 0;)
        sift_down(data, count, i);
    for (size_t i = count; i < candidates->size; i++) {
        if (comes_before(&data[i], data)) {
            swap(&data[i], data);
            sift_down(data, count, 0);
        }
    }
    candidates->sorted = count == candidates->size;
    while (--count) {
        swap(&data[count], data);
        sift_down(data, count, 0);
    }
}

void tl_sort(tl_candidates *candidates) {
    tl_sort_front(candidates, candidates->size);
}

void tl_keep_likeliest(tl_candidates *candidates, size_t count) {
    count = TL_MIN(count, candidates->size);
    tl_sort_front(candidates, count);
    candidates->size = count;
    candidates->sorted = true;
}

size_t tl_likeliest(const tl_candidates *candidates) {
    size_t best = 0;
    float most = -INFINITY;
    for (size_t i = 0; i < candidates->size; i++) {
        if (candidates->data[i].logit > most) {
            most = candidates->data[i].logit;
            best = i;
        }
    }
    return best;
}

void tl_softmax(tl_candidates *candidates) {
    llama_token_data *data = candidates->data;
    float most = data[tl_likeliest(candidates)].logit;
    double sum = 0;
    for (size_t i = 0; i < candidates->size; i++) {
        data[i].p = data[i].logit == most ? 1 : expf(data[i].logit - most); /* even if infinite */
        sum += data[i].p;
    }
    for (size_t i = 0; i < candidates->size; i++)
        data[i].p = (float)(data[i].p / sum);
}

float tl_entropy(const tl_candidates *candidates) {
    double entropy = 0;
    for (size_t i = 0; i < candidates->size; i++)
        if (candidates->data[i].p > 0)
            entropy -= candidates->data[i].p * logf(candidates->data[i].p);
    return (float)entropy;
}
