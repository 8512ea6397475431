"""Writes transformers' greedy tokens for a model's folder, which TestTrainedModels compares with.

    reference.py FOLDER PROMPTS TOKENS > NAME.json

It needs torch and transformers.
"""

import json
import sys

import torch
import transformers

LEAD = "The following notes were written by a ship's cook during a long voyage around the southern cape, and kept in a tin. "
PROMPTS = [
    LEAD + "On the first day",
    "def fibonacci(n):",
    LEAD + "The best way to keep flour dry is",
    "Why is the sky blue?",
    "Once upon a time, in a village at the foot of a mountain,",
    "1, 1, 2, 3, 5, 8,",
    "A",
    "Dear Sir or Madam,\n\nI am writing to",
    "SELECT name, COUNT(*) FROM",
    "The three laws of thermodynamics are",
    "Der schnellste Weg von Berlin nach Wien",
    "東京は日本の",
    "Ingredients:\n- 2 eggs\n-",
    "Q: What does a compiler do?\nA:",
    LEAD * 4 + "At last",
    "In 1905, a clerk at the patent office",
    "The match ended 3-2 after",
    '{"name": "kettle", "price":',
    "It was a dark and stormy night 🌧",
    LEAD + "Nobody on board had ever",
]
# Logits closer than this are a near tie, which rounding may decide.
NEAR = 1e-3


def main() -> None:
    folder, prompts, count = sys.argv[1], PROMPTS[: int(sys.argv[2])], int(sys.argv[3])
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    out = model.generate(**batch, max_new_tokens=count, do_sample=False, return_dict_in_generate=True, output_logits=True)
    best = [logits.topk(2) for logits in out.logits]
    lines = []
    for row, prompt in enumerate(prompts):
        ties = {at: int(b.indices[row, 1]) for at, b in enumerate(best) if b.values[row, 0] - b.values[row, 1] < NEAR}
        text = {"prompt": tokenizer(prompt).input_ids, "tokens": out.sequences[row, -count:].tolist(), "ties": ties}
        lines.append(json.dumps(text, separators=(",", ":")))
    print("[\n" + ",\n".join(lines) + "\n]")


if __name__ == "__main__":
    main()
