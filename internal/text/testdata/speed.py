"""Prints the ids of a JSON list of texts, and the least CPU time that tokenizers takes for them on one thread, without offsets."""

import json
import os
import sys
import time

from tokenizers import Tokenizer


def main() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer, texts = Tokenizer.from_file(sys.argv[1]), json.load(sys.stdin.buffer)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    times = []
    for _ in range(10):
        start = time.process_time()
        encodings = tokenizer.encode_batch_fast(texts)
        times.append(time.process_time() - start)
    json.dump({"IDs": [e.ids for e in encodings], "Seconds": min(times)}, sys.stdout)


if __name__ == "__main__":
    main()
