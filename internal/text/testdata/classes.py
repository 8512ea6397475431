"""Writes unicode.txt: what Hugging Face's tokenizers takes each character for, found by asking it."""

import sys
import textwrap
from collections.abc import Callable, Iterable

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

CHARACTERS = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]


def write(name: str, words: Iterable[str]) -> None:
    for line in textwrap.wrap(" ".join(words), 140, break_on_hyphens=False):
        print(name, line)


def write_class(name: str, holds: Callable[[str], bool]) -> None:
    ranges: list[list[int]] = []
    for code in map(ord, filter(holds, CHARACTERS)):
        if ranges and ranges[-1][1] == code - 1:
            ranges[-1][1] = code
        else:
            ranges.append([code, code])
    write(name, (f"{a:x}" if a == b else f"{a:x}-{b:x}" for a, b in ranges))


def drops(normalizer: normalizers.Normalizer) -> Callable[[str], bool]:
    return lambda c: not normalizer.normalize_str(c)


def pieces(splitter: pre_tokenizers.PreTokenizer, count: int) -> Callable[[str], bool]:
    return lambda c: len(splitter.pre_tokenize_str(f"a{c}a")) == count


def main() -> None:
    print(f"# Written by testdata/classes.py from tokenizers {tokenizers.__version__}. Each line adds to a class.")
    for category in ["Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S"]:
        write_class(category, drops(normalizers.Replace(Regex(rf"\p{{{category}}}"), "")))
    write_class("control", drops(normalizers.BertNormalizer(True, False, False, False)))
    write_class("accent", drops(normalizers.BertNormalizer(False, False, True, False)))
    write_class("combining", drops(normalizers.StripAccents()))
    write_class("punctuation", pieces(pre_tokenizers.Punctuation(), 3))
    write_class("digit", pieces(pre_tokenizers.Digits(), 3))
    write_class("word", pieces(pre_tokenizers.Whitespace(), 1))
    lower = normalizers.Lowercase().normalize_str
    write("lower", (f"{ord(c):x}-{ord(lower(c)[0]):x}" for c in CHARACTERS if lower(c) != c))


if __name__ == "__main__":
    sys.stdout = open(sys.argv[1], "w")
    main()
