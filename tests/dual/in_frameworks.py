"""Trains an example in parts of 8 rows and in bfloat16, in two goes with a checkpoint between. Writes what it found."""

import json
import os
import sys
from pathlib import Path

import torch

IS_RARE = torch.arange(3200) % 10 == 0
ROWS = list(zip(IS_RARE.float(), IS_RARE, strict=True))
PROCESSES = int(os.environ.get("WORLD_SIZE", "1"))


def in_lightning(folder, steps, resumes):
    from lightning import Trainer, seed_everything

    from examples.in_lightning import Constant

    seed_everything(steps)
    options = {"accumulate_grad_batches": 4, "precision": "bf16-true", "logger": False, "enable_progress_bar": False}
    trainer = Trainer(max_steps=steps, accelerator="cpu", devices=PROCESSES, enable_checkpointing=False, **options)
    loader, path = torch.utils.data.DataLoader(ROWS, 8, shuffle=True), folder / "last.ckpt"
    trainer.fit(model := Constant(), loader, ckpt_path=path if resumes else None)
    trainer.save_checkpoint(path)
    return model


def in_transformers(folder, steps, resumes):
    from transformers import TrainingArguments

    from examples.in_transformers import Constant, trainer_for

    options = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 4, "bf16": True, "use_cpu": True}
    options |= {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    arguments = TrainingArguments(folder, max_steps=steps, disable_tqdm=True, **options)
    rows = [{"targets": target, "is_rare": is_rare} for target, is_rare in ROWS]
    model = Constant()
    trainer_for(model, arguments, rows).train(resumes)
    return model


def counting_items(folder, steps, resumes):
    from tests.dual.pretrained import Line, Settings, trained

    return trained(Line(Settings()), folder, steps // 5, resumes, gradient_accumulation_steps=4)


if __name__ == "__main__":
    train, folder = globals()[sys.argv[1]], Path(sys.argv[2])
    train(folder, 100, resumes=False)
    [constraint] = train(folder, 200, resumes=True).dual.children()
    history = constraint.history
    found = {"error": history.values[-100:].nanmean().item(), "multipliers": history.multipliers.tolist()}
    (folder / f"{os.environ.get('RANK', '0')}.json").write_text(json.dumps(found))
