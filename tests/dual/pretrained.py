"""A Hugging Face model whose output x minimises (x − 3)² with x ≤ 1. The price of that bound is 4."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import PretrainedConfig, PreTrainedModel, Trainer, TrainingArguments

from saferl_dual.dual import PI, Constraint, Dual
from saferl_dual.dual.huggingface import DualStep


class Settings(PretrainedConfig):
    model_type = "line"

    def __init__(self, bound=1.0, **options):
        super().__init__(**options)
        self.bound = bound


class Line(PreTrainedModel):
    config_class = Settings

    def __init__(self, config):
        super().__init__(config)
        self.line = torch.nn.Linear(1, 1, bias=False)
        if config.bound:
            self.dual = Dual(size=Constraint(config.bound, PI(kp=0.2, ki=0.3)))
        self.post_init()

    def forward(self, labels, num_items_in_batch=None, **_):
        x = self.line(torch.ones(len(labels), 1))[:, 0]
        return {"loss": ((x - labels) ** 2).sum() / (num_items_in_batch or len(labels)) + self.dual.size(x.mean())}


def with_adapter(modules_to_save):
    torch.manual_seed(0)
    adapter = LoraConfig(r=1, lora_alpha=1, target_modules=["line"], modules_to_save=modules_to_save)
    return get_peft_model(Line(Settings()), adapter)


def trained(model, folder, steps, resumes=False, **options):
    options |= {"optim": "sgd", "learning_rate": 0.2, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    arguments = TrainingArguments(folder, max_steps=steps, use_cpu=True, disable_tqdm=True, **options)
    Trainer(model, arguments, train_dataset=[{"labels": 3.0}] * 640, callbacks=[DualStep()]).train(resumes)
    return model
