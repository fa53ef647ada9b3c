"""The names and published thresholds of the rules of `--quality`.

They come from the papers on Gopher (Rae et al., 2021, appendix A.1), C4 (Raffel et al., 2020,
section 2.2) and FineWeb (Penedo et al., 2024, section 3). A page is dropped by the first rule whose
measure is below its `min_` threshold or above its `max_` threshold.
"""

RULE_SETS = ("gopher", "repetition", "c4", "fineweb")

PAGE_RULES: dict[str, float] = {
    "gopher.min_words": 50,
    "gopher.max_words": 100_000,
    "gopher.min_word_length": 3,
    "gopher.max_word_length": 10,
    "gopher.max_hashes": 0.1,
    "gopher.max_ellipses": 0.1,
    "gopher.max_bullet_lines": 0.9,
    "gopher.max_ellipsis_lines": 0.3,
    "gopher.min_alphabetic_words": 0.8,
    "gopher.min_stop_words": 2,
    "repetition.min_chars": 1,
    "repetition.max_paragraphs": 0.3,
    "repetition.max_paragraph_chars": 0.2,
    "repetition.max_lines": 0.3,
    "repetition.max_line_chars": 0.2,
    "repetition.max_top_2gram": 0.2,
    "repetition.max_top_3gram": 0.18,
    "repetition.max_top_4gram": 0.16,
    "repetition.max_5grams": 0.15,
    "repetition.max_6grams": 0.14,
    "repetition.max_7grams": 0.13,
    "repetition.max_8grams": 0.12,
    "repetition.max_9grams": 0.11,
    "repetition.max_10grams": 0.1,
    "c4.max_lorem_ipsum": 0,
    "c4.max_curly_brackets": 0,
    "c4.min_sentences": 5,
    "fineweb.min_punctuated_lines": 0.12,
    "fineweb.max_short_lines": 0.67,
    "fineweb.max_repeated_line_chars": 0.01,
    "fineweb.max_newlines": 0.3,
}
# These say which lines c4 removes, and which lines fineweb calls short.
LINE_RULES: dict[str, float] = {
    "c4.min_line_words": 3,
    "c4.max_word_length": 1000,
    "fineweb.short_line_length": 30,
}
THRESHOLDS = PAGE_RULES | LINE_RULES
