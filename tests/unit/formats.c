/* The references' number formats and elementary functions. */
#include "formats.h"

#include "elementary.h"
#include "testing.h"

static uint32_t encoded(format_id id, double value) {
    uint32_t code = 0;
    format_set(id, &code, 0, value);
    return code;
}

static void known_codes(void **state) {
    (void)state;
    assert_int_equal(encoded(FORMAT_F16, -2), 0xC000);
    assert_int_equal(encoded(FORMAT_F16, 0x1p-24), 1);
    assert_int_equal(encoded(FORMAT_F16, 65519), 0x7BFF);
    assert_int_equal(encoded(FORMAT_F16, 65520), 0x7C00);
    assert_int_equal(encoded(FORMAT_BF16, 1.5), 0x3FC0);
    assert_int_equal(encoded(FORMAT_BF16, -INFINITY), 0xFF80);
    assert_int_equal(encoded(FORMAT_F32, 0.1), 0x3DCCCCCD);
    assert_int_equal(encoded(FORMAT_E4M3, 1000), 0x7E);
    assert_int_equal(encoded(FORMAT_I32, -3e9), 0x80000000);
    assert_true(isnan(format_get(FORMAT_E4M3, &(uint8_t){0x7F}, 0)));
    assert_true(isnan(format_get(FORMAT_F16, &(uint16_t){0xFC01}, 0)));
    assert_true(format_get(FORMAT_I32, &(int32_t){-7}, 0) == -7);
}

static void every_code_and_midpoint(void **state) {
    (void)state;
    for (format_id id = FORMAT_F16; id <= FORMAT_E5M2; id++) {
        const uint32_t sign = 1U << (8 * FORMATS[id].bytes - 1);
        uint32_t code = 0;
        for (; format_get(id, &code, 0) < FORMATS[id].largest; code++) {
            const double low = format_get(id, &code, 0), middle = (low + format_get(id, &(uint32_t){code + 1}, 0)) / 2;
            assert_int_equal(encoded(id, low), code);
            assert_int_equal(encoded(id, -low), code | sign);
            assert_int_equal(encoded(id, nextafter(middle, 0)), code);
            assert_int_equal(encoded(id, middle), code + code % 2);
            assert_int_equal(encoded(id, nextafter(middle, INFINITY)), code + 1);
            assert_true(middle - low <= fmax(FORMATS[id].roundoff * middle, FORMATS[id].underflow));
        }
        assert_true(format_get(id, &code, 0) == FORMATS[id].largest);
    }
}

static void elementary_functions_agree_with_libm(void **state) {
    (void)state;
    for (int i = -30000; i <= 30000; i++) {
        const double x = i * 0.0107, small = x * 1e-3;
        assert_true(fabs(exact_exp(x) / exp(x) - 1) < 2e-15);
        assert_true(fabs(exact_tanh(small) - tanh(small)) <= 4e-15 * fabs(small));
        assert_true(fabs(exact_tanh(x) - tanh(x)) < 2e-15);
        assert_true(fabs(exact_log(1 + x * x) - log(1 + x * x)) < 4e-15);
    }
    assert_true(exact_exp(-INFINITY) == 0 && exact_exp(400) == INFINITY && isnan(exact_exp(NAN)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(known_codes), cmocka_unit_test(every_code_and_midpoint),
                                       cmocka_unit_test(elementary_functions_agree_with_libm)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
