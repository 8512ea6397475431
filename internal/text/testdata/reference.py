"""Answers each line of standard input with what Hugging Face's tokenizers makes of it. The argument is a tokenizer.json."""

import json
import sys

from tokenizers import Tokenizer


def main() -> None:
    tokenizer = Tokenizer.from_file(sys.argv[1])
    tokenizer.no_padding()
    for line in sys.stdin.buffer:
        case = json.loads(line)
        if case["MaxTokens"]:
            tokenizer.enable_truncation(case["MaxTokens"], direction="left" if case["CutLeft"] else "right")
        else:
            tokenizer.no_truncation()
        e = tokenizer.encode(case["Text"], case["Pair"] if case["IsPair"] else None, add_special_tokens=not case["NoSpecial"])
        decoded = tokenizer.decode(e.ids, skip_special_tokens=case["SkipSpecial"])
        print(json.dumps({"IDs": e.ids, "TypeIDs": e.type_ids, "Offsets": e.offsets, "Special": e.special_tokens_mask, "Decoded": decoded}))


if __name__ == "__main__":
    main()
