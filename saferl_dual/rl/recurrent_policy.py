"""The recurrent policy, for what cannot be seen in one observation."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from saferl_dual.errors import InputError, check_count
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.recurrent_memory import RecurrentMemory, change_width

MEMORY_SIZE = 32
MAX_MEMORY_SIZE = 4096
# The arguments of sb3-contrib's policies that have no meaning here.
_LSTM_ARGUMENTS = ("n_lstm_layers", "shared_lstm", "enable_critic_lstm", "lstm_kwargs")


class RecurrentPolicy(ScaledPolicy):
    """The "MlpLstmPolicy" of LagrangianPPO. The name is sb3-contrib's, but its recurrence is linear, and no LSTM.

    It acts through `predict`, or a `Network`. Where SB3's other methods take observations, here they take the output
    of the `memory`.

    :param memory_size: the units of the actor's recurrence, and of the critics'.
    :param lstm_hidden_size: sb3-contrib's name for that.
    """

    memory: RecurrentMemory

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        memory_size: int = MEMORY_SIZE,
        lstm_hidden_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        for name in _LSTM_ARGUMENTS:
            if name in kwargs:
                raise InputError(f"The recurrence of this policy is no LSTM, and takes only a size. Leave {name} out.")
        if not kwargs.get("share_features_extractor", True):
            raise InputError("A recurrent policy has one features extractor. Leave share_features_extractor out.")
        if lstm_hidden_size is not None:
            memory_size = lstm_hidden_size
        check_count("memory_size", memory_size, MAX_MEMORY_SIZE)
        self.memory_size = memory_size
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        self.memory = RecurrentMemory(self, self.memory, memory_size)
        # This tells SB3 that `extract_features` returns the actor's features and the critic's.
        self.share_features_extractor = False
        # SB3 made its optimiser before the memory had weights.
        self.optimizer = self.optimizer_class(self.parameters(), **{"lr": lr_schedule(1), **self.optimizer_kwargs})

    def extract_features(self, obs: Any, features_extractor: Any = None) -> Any:
        """Returns the actor's features and the critics'."""
        if not isinstance(obs, Tensor) or obs.shape[1:] != (self.features_dim + self.memory_size,):
            raise InputError("A recurrent policy needs its state. Call predict(observation, state, episode_start).")
        return self.memory.split(obs)

    def get_distribution(self, obs: Any) -> Distribution:
        actor_features, _ = self.extract_features(obs)
        return self._get_action_dist_from_latent(self.mlp_extractor.forward_actor(actor_features))

    def predict_values(self, obs: Any) -> Tensor:
        _, critic_features = self.extract_features(obs)
        return self.value_net(self.mlp_extractor.forward_critic(critic_features))

    def _build_mlp_extractor(self) -> None:
        self.features_dim += change_width(self.observation_space) + self.memory_size
        super()._build_mlp_extractor()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"memory": self.memory.inner, "memory_size": self.memory_size}


class RecurrentCnnPolicy(RecurrentPolicy):
    """The "CnnLstmPolicy" and "MultiInputLstmPolicy" of LagrangianPPO."""

    reads_images = True
