/* The builder refuses an activation where some back end lacks it. */
#include <string.h>

#include "program/builder.h"
#include "support/cmocka_all.h"

#define MODEL TEST_MODELS "/tiny-qwen3moe.gguf"

typedef enum place { ALONE, IN_LINEAR, IN_GATED, IN_EXPERTS, PLACE_COUNT } place;

static void add_layer(tr_builder *b, place where, tr_activation activation) {
    b->layer = 0;
    b->gating = activation;
    const uint64_t *shape = tr_find_tensor(b, "ffn_up_exps")->shape;
    tr_value x = tr_input(b, (uint32_t)shape[0]);
    tr_value choice = tr_input(b, sizeof(tr_choice) / sizeof(float));
    uint32_t rows = tr_tensor_side(b, "attn_k", 0, UINT32_MAX);
    if (where == ALONE)
        tr_activate(b, x, activation, 0);
    else if (where == IN_LINEAR)
        tr_activated(b, x, "attn_k", rows, activation);
    else if (where == IN_GATED)
        tr_gated(b, x, "attn_k", "attn_v", rows);
    else
        tr_experts(b, x, choice, (uint32_t)shape[2], (uint32_t)shape[1]);
}

static bool builds(place where, tr_activation activation, tare_error *err) {
    const tr_naming naming = {.root = "", .layer_prefix = "blk."};
    tr_account account;
    tr_weights weights;
    tr_program program;
    tr_account_init_root(&account, NULL);
    assert_true(tr_weights_open(&weights, &account, MODEL, &(tr_weights_options){0}, err));
    tr_builder b = tr_builder_start(&program, &weights.arena, &weights, &naming, err);
    add_layer(&b, where, activation);
    bool ok = tr_builder_end(&b);
    tr_weights_close(&weights);
    return ok;
}

static void assert_only_in(place allowed, tr_activation activation, const char *name) {
    for (place where = ALONE; where < PLACE_COUNT; where++) {
        tare_error err = {0};
        assert_true(builds(where, TR_GELU_TANH, &err));
        assert_int_equal(builds(where, activation, &err), where == allowed);
        assert_true(where == allowed ||
                    (err.status == TARE_ERROR_UNSUPPORTED && strstr(err.message, name)));
    }
}

static void exact_gelu_only_follows_a_linear_layer(void **state) {
    (void)state;
    assert_only_in(IN_LINEAR, TR_GELU, "exact GELU");
}

static void a_sigmoid_only_stands_alone(void **state) {
    (void)state;
    assert_only_in(ALONE, TR_SIGMOID, "sigmoid");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(exact_gelu_only_follows_a_linear_layer),
                                       cmocka_unit_test(a_sigmoid_only_stands_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
