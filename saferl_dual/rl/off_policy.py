"""What a config needs to know of the off-policy learner: its default layers, and the spaces that it takes."""

from gymnasium import spaces

from saferl_dual.envs.spaces import network_space, parts_of, suits_cnn

SAC_HIDDEN = (128, 128)


def why_not_off_policy(observation_space: spaces.Space, action_space: spaces.Space) -> str | None:
    """Returns what stands in its way, or None."""
    if not isinstance(action_space, spaces.Box):
        return "the actions are discrete"
    if any(map(suits_cnn, parts_of(network_space(observation_space)))):
        return "the observation has an image"
    return None
