"""λ in a model that another library loads, saves in part, averages or replicates."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from saferl_dual.dual import PI, Ascent, Constraint, Dual, Pointwise


def small_model():
    model = nn.Linear(1, 1)
    model.dual = Dual(mean=Constraint(1.0, PI()), each=Pointwise(1.0, 3, Ascent(0.5)))
    return model


def push(model):
    model.dual.mean(torch.tensor(2.0))
    model.dual.each(torch.tensor([2.0, 3.0]), torch.tensor([0, 2]))
    model.dual.step()


def state_after(steps):
    model = small_model()
    for _ in range(steps):
        push(model)
    return model.dual.state_dict()


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("average", [None, get_ema_multi_avg_fn(0.9)])
def test_an_averaged_model_has_the_latest_multipliers(use_buffers, average):
    model = small_model()
    averaged = AveragedModel(model, multi_avg_fn=average, use_buffers=use_buffers)
    for _ in range(20):
        push(model)
        averaged.update_parameters(model)
    assert torch.equal(averaged.module.dual.multipliers, model.dual.multipliers)
    torch.testing.assert_close(averaged.module.dual.state_dict(), state_after(20), rtol=0, atol=0)


def test_a_copy_that_nothing_writes_to_stays_as_it_was_and_can_train_on():
    model = small_model()
    push(model)
    copy = deepcopy(model)
    for _ in range(5):
        push(model)
    torch.testing.assert_close(copy.dual.state_dict(), state_after(1))
    push(copy)
    torch.testing.assert_close(pickle.loads(pickle.dumps(copy)).dual.state_dict(), state_after(2))
    model.dual.load_state_dict(state_after(3))
    torch.testing.assert_close(model.dual.state_dict(), state_after(3))


def test_a_checkpoint_that_is_loaded_in_place_is_kept():
    model = small_model()
    deepcopy(model)
    later = state_after(4)
    for name, buffer in model.dual.state_dict().items():
        buffer.copy_(later[name])
    push(model)
    torch.testing.assert_close(model.dual.state_dict(), state_after(5))


def test_data_parallels_replicas_record_for_the_original():
    """`replicate` needs GPUs. It makes each module's replica with this method, and gives it copies of the buffers."""
    model = small_model()

    def in_a_replica(value):
        mean, each = (module._replicate_for_data_parallel() for module in model.dual.children())
        for replica in (mean, each):
            for name, buffer in replica.named_buffers():
                setattr(replica, name, buffer.clone())
        mean(torch.tensor(value))
        each(torch.tensor([2.0, 3.0]), torch.tensor([0, 2]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(in_a_replica, [1.0, 3.0] * 20))
    model.dual.step()
    torch.testing.assert_close(model.dual.state_dict(), state_after(1))


@pytest.mark.parametrize("assign", [False, True])
def test_a_model_that_is_made_on_the_meta_device_starts_right_and_loads(assign):
    with torch.device("meta"):
        model = small_model()
    if not assign:
        model.to_empty(device="cpu")
        torch.testing.assert_close(model.dual.state_dict(), state_after(0))
    model.dual.load_state_dict(state_after(2), assign=assign)
    push(model)
    torch.testing.assert_close(model.dual.state_dict(), state_after(3))


def test_a_bound_whose_values_are_lost_is_refused():
    with torch.device("meta"):
        constraint = Constraint(torch.ones(2))
    with pytest.raises(ValueError, match="number or a list"):
        constraint(torch.ones(2))
    constraint.load_state_dict(Constraint([1.0, 1.0], initial=2).state_dict())
    assert constraint(torch.tensor([2.0, 1.0])) == 2


def test_weights_without_the_multiplier_and_a_missing_step_are_told():
    model = small_model()
    model.load_state_dict(nn.Linear(1, 1).state_dict(), strict=False)
    with pytest.warns(UserWarning, match="not among the weights"):
        model.dual.multipliers  # noqa: B018
    model.dual.mean(torch.tensor(2.0))
    with pytest.warns(UserWarning, match="never moved"):
        model.dual.named_prices()


@pytest.mark.slow
def test_lightnings_weight_averaging_leaves_the_multiplier_alone(tmp_path):
    from lightning import Trainer
    from lightning.pytorch.callbacks import EMAWeightAveraging

    from examples.in_lightning import Constant
    from tests.dual.in_frameworks import ROWS

    states = []
    for callbacks in ([], [EMAWeightAveraging(decay=0.9)]):
        options = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = Trainer(max_steps=30, accelerator="cpu", callbacks=callbacks, **options)
        model = Constant()
        trainer.fit(model, torch.utils.data.DataLoader(ROWS, 20))
        states.append(model.dual.state_dict())
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    states.append(Constant.load_from_checkpoint(tmp_path / "last.ckpt").dual.state_dict())
    assert states[0]["rare.multiplier"] > 0.1
    torch.testing.assert_close(states[1:], states[:1] * 2, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_from_pretrained_keeps_the_multiplier_or_starts_it(tmp_path, dtype):
    from tests.dual.pretrained import Line, Settings

    Line(Settings(bound=None)).save_pretrained(tmp_path / "base")
    model = Line.from_pretrained(tmp_path / "base", bound=1.001, dtype=dtype).train()
    torch.testing.assert_close(model.dual.state_dict(), Line(Settings(bound=1.001)).dual.state_dict(), rtol=0, atol=0)
    model.dual.size(torch.tensor(2.0))
    model.dual.step()
    model.save_pretrained(tmp_path / "tuned")
    again = Line.from_pretrained(tmp_path / "tuned", dtype=dtype)
    assert again.dual.multipliers > 0
    torch.testing.assert_close(again.dual.state_dict(), model.dual.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("accumulation", [1, 8])
def test_the_price_is_right_where_the_trainer_counts_items(tmp_path, accumulation):
    from tests.dual.pretrained import Line, Settings, trained

    model = trained(Line(Settings()), tmp_path, 60, gradient_accumulation_steps=accumulation)
    assert model.dual.multipliers.item() == pytest.approx(4, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("modules_to_save", [None, ["dual"]])
@pytest.mark.parametrize("restores_callbacks", [False, True])
def test_a_run_that_saves_only_adapters_resumes_with_its_multiplier(tmp_path, modules_to_save, restores_callbacks):
    from tests.dual.pretrained import trained, with_adapter

    whole = trained(with_adapter(modules_to_save), tmp_path / "whole", 20)
    trained(with_adapter(modules_to_save), tmp_path, 10)
    with warnings.catch_warnings(record=True, action="always") as said:
        options = {"restore_callback_states_from_checkpoint": restores_callbacks}
        resumed = trained(with_adapter(modules_to_save), tmp_path, 20, resumes=True, **options)
    assert not [each for each in said if "λ" in str(each.message)]
    assert whole.dual.size.history.multipliers[9] > 0
    torch.testing.assert_close(resumed.dual.size.history, whole.dual.size.history)


@pytest.mark.slow
def test_an_adapter_has_the_multiplier_if_it_is_named_and_else_there_is_a_warning(tmp_path):
    from peft import PeftModel

    from tests.dual.pretrained import Line, Settings, trained, with_adapter

    model = trained(with_adapter(["dual"]), tmp_path, 10)
    model.save_pretrained(tmp_path / "with")
    assert PeftModel.from_pretrained(Line(Settings()), tmp_path / "with").dual.multipliers == model.dual.multipliers > 0
    with_adapter(None).save_pretrained(tmp_path / "without")
    with pytest.warns(UserWarning, match="modules_to_save"):
        PeftModel.from_pretrained(Line(Settings()), tmp_path / "without").dual.named_prices()
