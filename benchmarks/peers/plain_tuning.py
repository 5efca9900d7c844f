"""This plain TRL script does what `arno run tune` does: plain_tuning.py TRAIN.csv TEST.csv MODEL FOLDER"""

import csv
import json
import sys
from collections import defaultdict
from itertools import zip_longest

import sacrebleu
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

train_file, test_file, name, folder = sys.argv[1:]
bf16 = bool(torch.cpu.get_capabilities().get("amx_bf16"))
dtype = torch.bfloat16 if bf16 else torch.float32


def rows(file):
    with open(file, newline="") as lines:
        return list(csv.DictReader(lines))


def chats(found):
    """Return rows of the E2E data as a data set of prompts and completions."""
    return Dataset.from_list(
        [
            {
                "prompt": [{"role": "user", "content": row["mr"]}],
                "completion": [{"role": "assistant", "content": row["ref"]}],
            }
            for row in found
        ]
    )


references = defaultdict(list)
for row in rows(test_file):
    references[row["mr"]].append(row["ref"])
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
longest_reference = max(len(tokenizer(row["ref"]).input_ids) + 2 for row in rows(test_file))
most_tokens = longest_reference * 5 // 4 + 2


def generated(model):
    """Answer every test prompt with `model`, and return the BLEU and chrF of the answers."""
    prompts = list(references)
    answers = []
    for start in range(0, len(prompts), 32):
        asked = [[{"role": "user", "content": prompt}] for prompt in prompts[start : start + 32]]
        inputs = tokenizer.apply_chat_template(asked, add_generation_prompt=True, padding=True, return_tensors="pt")
        written = model.eval().generate(**inputs, max_new_tokens=most_tokens, do_sample=False, use_cache=True)
        answers += tokenizer.batch_decode(written[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    streams = list(zip_longest(*references.values()))
    return {
        "bleu": sacrebleu.corpus_bleu(answers, streams).score,
        "chrf": sacrebleu.corpus_chrf(answers, streams).score,
    }


model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
scores = {"base": generated(model)}
settings = {"num_train_epochs": 1, "learning_rate": 1e-3, "warmup_steps": 0.05, "seed": 0, "bf16": bf16}
trainer = SFTTrainer(
    model,
    SFTConfig(folder, **settings, use_cpu=True, activation_checkpointing=False, save_strategy="no", disable_tqdm=True),
    train_dataset=chats(rows(train_file)),
    eval_dataset=chats(rows(test_file)),
    peft_config=LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear"),
)
scores["base"]["loss"] = trainer.evaluate()["eval_loss"]
seconds = trainer.train().metrics["train_runtime"]
loss = trainer.evaluate()["eval_loss"]
trainer.save_model(f"{folder}/adapter")
trainer.model.merge_and_unload().save_pretrained(f"{folder}/model")
scores["tuned"] = generated(AutoModelForCausalLM.from_pretrained(f"{folder}/model", dtype=dtype)) | {"loss": loss}
print(json.dumps({"scores": scores, "training": seconds}))
