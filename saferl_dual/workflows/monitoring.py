"""What a caller of `train` adds to watch the training. Neither is stored with the run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.logger import KVWriter, TensorBoardOutputFormat
from stable_baselines3.common.type_aliases import MaybeCallback

from saferl_dual.errors import InputError, import_extra


@dataclass(frozen=True)
class Monitoring:
    """SB3's callbacks, and a folder for TensorBoard."""

    callbacks: tuple[BaseCallback, ...] = ()
    tensorboard_folder: Path | None = None

    @classmethod
    def of(cls, callback: MaybeCallback, tensorboard_log: str | PathLike[str] | None) -> "Monitoring":
        """From the arguments of `train`, which are checked before any work."""
        callbacks = []
        if isinstance(callback, list | tuple):
            callbacks = [_as_callback(each) for each in callback]
        elif callback is not None:
            callbacks = [_as_callback(callback)]
        if tensorboard_log is None:
            return cls(tuple(callbacks))
        import_extra("tensorboard", "tensorboard_log", "all")
        folder = Path(tensorboard_log)
        if folder.is_file():
            raise InputError(f"tensorboard_log must be a folder, and {folder} is a file.")
        return cls(tuple(callbacks), folder)

    @contextmanager
    def log_outputs(self, subfolder: str) -> Iterator[list[KVWriter]]:
        if self.tensorboard_folder is None:
            yield []
            return
        with closing(TensorBoardOutputFormat(str(self.tensorboard_folder / subfolder))) as output:
            yield [output]


def _as_callback(callback: object) -> BaseCallback:
    if isinstance(callback, BaseCallback):
        return callback
    if callable(callback) and not isinstance(callback, type):
        return ConvertCallback(callback)
    raise InputError(f"callback must be an instance of SB3's BaseCallback, or a list of them, not {callback!r}.")
