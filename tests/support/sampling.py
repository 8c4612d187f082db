"""What `--sample` keeps: every op and kernel path, on few dtypes, since compiling is slow."""

import re

EXAMPLES = 0.3  # a factor on the number of Hypothesis examples
NONE = "^$"
_USUAL = r"^(?!.*\[.*\b(u?int(8|16)|uint\d+|int64|bfloat16|float64|complex128|[iu][12]|u[48])\b)"

# The first pattern that a test's id matches gives the pattern that its id must also match.
_KEPT = {
    "test_properties.*(scatter_equals|scatter_nd_folds)": (
        r"(add|update|max|mean)-float32|cpu-1-\w+-float32|cpu-(1|folded)-add-float16|cpu-1-div-int32"
    ),
    "test_properties.*segment_reduce": (
        r"add-float32-False-True|cpu-(1|folded)-(var-float32-True|first-float32-False)"
    ),
    "test_properties.*casts_are": "uint8-float32|int64-int32",
    "test_properties.*add_n": "float32|cpu-1-float16",
    "test_properties.*update_takes": NONE,
    "test_properties.*strings": "cpu-owners",
    "test_segments.*(skipna|skips_nat)": r"cpu-1-(var|first)",
    "test_segments.*large": "cpu-2-(max|add)",
    "test_segments.*(fused_sums|threads_share)": "cpu-(2|folded)",
    "test_joining.*(planes|frames)": r"cpu-2(-3-u1|\])",
    "test_segments.*(result_dtypes|too_few|accurate)": NONE,
    "test_derivatives.*(complex|skipped|slab|zeros)": NONE,
    "test_derivatives.*finite_diff": r"opaque-(segment_(max|weigh)|tensor_div|reduce_mean|scaled)",
    "test_derivatives": r"(numpy|opaque)-(?!segment_(first|last))",
    "differential/test_segments": NONE,
    "test_reduce.*equal_to_the_identity|test_reduce.*name_the_first": "cpu-1-.*float32",
    "test_reduce": r"cpu-1-(add|max|mean|argmax)",
    "test_combining.*(bools|halves|float16|float_edges)": r"cpu-1-(add|float32)",
    "test_indices.*policies_hold": "cpu-(1|owners)",
    "test_index_plan.*same_bits": "cpu-(1|folded)",
    "test_large": r"cpu-(2|7)-(add-f4|mixed|max|mean|update|c-)|add_n|gather",
    "test_long_means.*both_sides": "cpu-1-float32",
    "test_times": r"any_layout\[cpu-1-max",
    "test_indices.*narrow_indices": "cpu-1-.*int8",
    "test_bounded": "packed",
    "test_processes": r"(omp-(eight_threads|forked_pool)|ctrl_c)",
    "test_disk_cache": "upgrade|private|own_name|truncation|not_run|pipe",
    "warmup/test_command": "bad_value|bad_usage|plain_line|clear|machinery",
    "test_recording": "replays|only_warns|raises|endless",
    "test_default_set": "every_public",
    "test_agreement": r"scatters\[add-0|reductions\[mean-0|gathers\[0",
    "overloads/test_errors": "catch_an_error|typing_errors",
    "overloads/test_prange": "its_own_work",
    "overloads/test_process|bench/test_(command|scaling|drawing|checking)|njit.md": NONE,
}


def is_kept(test_id):
    wanted = next((_KEPT[tests] for tests in _KEPT if re.search(tests, test_id)), _USUAL)
    return bool(re.search(wanted, test_id))
