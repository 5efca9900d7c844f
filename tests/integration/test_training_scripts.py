"""A real Hugging Face Trainer and a plain torch loop, which write a log all the time, stopped by TERM and by KILL."""

import os
import signal
from pathlib import Path

import pytest

from arno.system import host
from support.lab import until

START = """
    import os, sys, time, torch
    from pathlib import Path
    torch.manual_seed(0)
    os.makedirs("outputs", exist_ok=True)
    log, is_slow = open("outputs/train.log", "a", buffering=1), sys.argv[2] == "slow" and len(os.listdir("outputs")) == 1
    Path(sys.argv[1]).write_text(str(os.getpid()))
    def pace():
        print("working", file=log)
        time.sleep(0.4 * is_slow)
"""
TRAINER = """
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments
    from transformers.trainer_utils import get_last_checkpoint
    class Pace(TrainerCallback):
        def on_step_end(self, *_, **__): pace()
    config = BertConfig(vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    model = BertForSequenceClassification(config)
    data = [{"input_ids": torch.tensor([n % 20, 1, 2]), "labels": n % 2} for n in range(400)]
    options = TrainingArguments(
        "outputs", max_steps=100, save_steps=10, save_total_limit=2, logging_steps=1, per_device_train_batch_size=4,
        report_to="tensorboard", use_cpu=True, disable_tqdm=True,
    )
    last = get_last_checkpoint("outputs")
    print("began at", last.partition("-")[2] if last else 0)
    Trainer(model, options, train_dataset=data, callbacks=[Pace]).train(resume_from_checkpoint=last)
"""
LOOP = """
    from torch.utils.tensorboard import SummaryWriter
    model, first, board = torch.nn.Linear(3, 1), 0, SummaryWriter("outputs/runs", flush_secs=1)
    optimiser = torch.optim.Adam(model.parameters())
    if os.path.exists("outputs/model.pt"):
        model.load_state_dict(torch.load("outputs/model.pt"))
        first, state = torch.load("outputs/optimiser.pt")
        optimiser.load_state_dict(state)
    print("began at", first)
    for step in range(first + 1, 101):
        optimiser.zero_grad()
        (loss := model(torch.tensor([step % 3, 1.0, 2])).square().sum()).backward()
        optimiser.step(), board.add_scalar("train/loss", loss.item(), step), pace()
        if step % 10 == 0:
            torch.save(model.state_dict(), "outputs/model.pt")
            torch.save((step, optimiser.state_dict()), "outputs/optimiser.pt")
    board.close()
"""
END = """
    print("weights", [each.double().sum().item() for each in model.parameters()])
"""


@pytest.mark.long
@pytest.mark.parametrize("script", [TRAINER, LOOP], ids=["trainer", "loop"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_training_continues_and_ends_as_if_undisturbed(lab, script, number):
    lab.write("train.py", START + script + END)
    command = (
        "exec",
        "--checkpoints",
        "outputs",
        "--metrics",
        "outputs/runs",
        "--",
        "python",
        "train.py",
        lab.folder / "pid",
    )
    driver = lab.start(*command, "slow")
    until(
        lambda: lab.workspace.index.runs() and any(note.number > 1 for each in lab.live() for note in each.checkpoints)
    )
    worker = int(lab.live()[0].handle.rpartition("/")[2].partition(":")[0])
    for pid in [worker, *host.descendants(worker)] if number == signal.SIGKILL else [worker]:
        os.kill(pid, number)
    answer = driver.wait()
    lab.text("exec", *command[1:], "fast")

    def said(run, word):
        logs = lab.arno("logs", run).json["logs"]
        return [line for line in logs[-1]["text"].splitlines() if line.startswith(word)]

    # The stopped training continued, and ended with the weights and loss of an undisturbed one.
    assert len(answer.endings("train")) == 2
    assert int(said(answer.json["id"], "began")[0].split()[-1]) >= 10
    assert said(answer.json["id"], "weights") == said("last", "weights") != []
    disturbed, plain = (row["metrics"] for row in lab.arno("table").json["rows"])
    assert disturbed["step"] == 100
    assert disturbed["train/loss"] == plain["train/loss"]

    # Its chart marks where it resumed.
    page = Path(lab.arno("show", answer.json["id"], "--html").json["html"]).read_text()
    assert 'aria-label="train/loss by step"' in page
    assert 'class="resumed"' in page
