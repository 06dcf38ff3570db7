/* Stages and chains, on probabilities that can be followed by hand. test_peers.py has many more. */
#include <math.h>

#include "compat/fixture.h"

#define CHAIN(...) chain_of((struct llama_sampler *[]){__VA_ARGS__, NULL})

static const float shares[] = {0.1f, 0.4f, 0.05f, 0.3f, 0.15f};
static llama_token_data data[5];

static struct llama_sampler *chain_of(struct llama_sampler **members) {
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    for (; *members; members++)
        llama_sampler_chain_add(chain, *members);
    return chain;
}

static llama_token_data_array apply(struct llama_sampler *sampler) {
    for (llama_token token = 0; token < 5; token++)
        data[token] = (llama_token_data){token, logf(shares[token]), 0};
    llama_token_data_array candidates = {data, 5, -1, false};
    llama_sampler_apply(sampler, &candidates);
    return candidates;
}

static llama_token draw(struct llama_sampler *sampler) {
    llama_token_data_array candidates = apply(sampler);
    assert_in_range(candidates.selected, 0, candidates.size - 1);
    return candidates.data[candidates.selected].id;
}

/* Frees the sampler. */
static void assert_leaves(struct llama_sampler *sampler, const char *expected) {
    char left[6] = "";
    llama_token_data_array candidates = apply(sampler);
    for (size_t i = 0; i < candidates.size; i++)
        if (candidates.data[i].logit > -INFINITY)
            left[strlen(left)] = (char)('0' + candidates.data[i].id);
    llama_sampler_free(sampler);
    assert_string_equal(left, expected);
}

static void each_filter_leaves_what_its_rule_says(void **state) {
    (void)state;
    assert_leaves(llama_sampler_init_top_k(2), "13");
    assert_leaves(llama_sampler_init_top_k(0), "01234");
    assert_leaves(llama_sampler_init_top_p(0.8f, 0), "134");
    assert_leaves(llama_sampler_init_top_p(0, 2), "13");
    assert_leaves(llama_sampler_init_min_p(0.2f, 1), "0134");
    assert_leaves(llama_sampler_init_min_p(0.9f, 3), "134");
    assert_leaves(llama_sampler_init_typical(0.5f, 1), "31"); /* the entropy is 1.39 */
    assert_leaves(llama_sampler_init_top_n_sigma(1), "13");   /* the deviation is 0.75 */
    assert_leaves(llama_sampler_init_temp(0), "1");
    assert_leaves(llama_sampler_init_xtc(1, 0.12f, 1, 1), "402");
}

static void the_order_of_a_chain_counts(void **state) {
    (void)state;
    const llama_logit_bias bias = {0, 5};
    assert_leaves(CHAIN(llama_sampler_init_temp(0.25f), llama_sampler_init_top_p(0.72f, 1)), "1");
    assert_leaves(CHAIN(llama_sampler_init_top_p(0.72f, 1), llama_sampler_init_temp(0.25f)), "134");
    assert_leaves(CHAIN(llama_sampler_init_top_k(4), llama_sampler_init_logit_bias(5, 1, &bias),
                        llama_sampler_init_top_k(2)),
                  "01");
}

static void penalties_count_a_window_in_both_spellings(void **state) {
    (void)state;
    struct llama_sampler *both[] = {llama_sampler_init_penalties(3, 2, 1, 0.5f),
                                    llama_sampler_init_penalties(5, 3, 2, 1, 0.5f)};
    for (int i = 0; i < 2; i++) {
        for (const char *token = "101313"; *token; token++)
            llama_sampler_accept(both[i], *token - '0');
        apply(both[i]);
        assert_true(data[0].logit == logf(shares[0]));
        assert_true(data[1].logit == 2 * logf(shares[1]) - 1.5f);
        assert_true(data[3].logit == 2 * logf(shares[3]) - 2.5f);
        llama_sampler_free(both[i]);
    }
}

static void draws_follow_the_shares_and_the_seed(void **state) {
    (void)state;
    struct llama_sampler *chain = CHAIN(llama_sampler_init_dist(LLAMA_DEFAULT_SEED));
    struct llama_sampler *again = llama_sampler_init_dist(llama_sampler_get_seed(chain));
    assert_int_equal(draw(chain), draw(again));
    struct llama_sampler *copy = llama_sampler_clone(chain);
    for (int i = 0; i < 50; i++)
        assert_int_equal(draw(copy), draw(again));
    llama_sampler_free(llama_sampler_chain_remove(chain, 0));
    llama_sampler_chain_add(chain, llama_sampler_init_dist(7));
    int counts[5] = {0};
    for (int i = 0; i < 10000; i++)
        counts[draw(chain)]++;
    for (int i = 0; i < 5; i++)
        assert_true(fabsf(counts[i] - 10000 * shares[i]) < 4 * sqrtf(10000 * shares[i]));
    llama_sampler_free(chain);
    llama_sampler_free(again);
    llama_sampler_free(copy);
}

static void select_the_last(struct llama_sampler *sampler, llama_token_data_array *candidates) {
    ++*(int *)sampler->ctx;
    candidates->selected = (int64_t)candidates->size - 1;
}

static void a_program_may_add_its_own_stage(void **state) {
    (void)state;
    static struct llama_sampler_i own = {.apply = select_the_last};
    int calls = 0;
    struct llama_sampler *chain =
        CHAIN(llama_sampler_init_top_k(3), llama_sampler_init(&own, &calls));
    assert_int_equal(draw(chain), 4);
    assert_int_equal(calls, 1);
    assert_null(llama_sampler_clone(chain));
    assert_logged("has no clone");
    llama_sampler_free(chain);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_filter_leaves_what_its_rule_says),
                                       cmocka_unit_test(the_order_of_a_chain_counts),
                                       cmocka_unit_test(penalties_count_a_window_in_both_spellings),
                                       cmocka_unit_test(draws_follow_the_shares_and_the_seed),
                                       cmocka_unit_test(a_program_may_add_its_own_stage)};
    return cmocka_run_group_tests(tests, listen_to_log, NULL);
}
