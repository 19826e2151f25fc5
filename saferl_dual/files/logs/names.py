"""What a column's name suggests that it holds."""

import re
from enum import Enum, auto

from saferl_dual.files.tables.reading import folded


class Role(Enum):
    EPISODE = auto()
    # One episode in some logs, and a batch of episodes in others.
    RUN = auto()
    # One of several environments or robots that ran side by side.
    WORKER = auto()
    # What many episodes share, such as a map.
    SETTING = auto()
    # A setting in most logs, and the step in those of a daily simulation.
    DATE = auto()
    STEP = auto()
    TIME = auto()
    # A sum over an episode's steps.
    TOTAL = auto()
    DURATION = auto()
    DONE = auto()
    # One way for an episode to end. A log with a row for each episode may have these too.
    ENDING = auto()
    UNKNOWN = auto()


_NAMES = {
    Role.EPISODE: "episode ep eps rollout trial trajectory traj épisode episodio episódio versuch essai ensayo "
    "эпизод エピソード 回合",
    Role.RUN: "run seed drive trip mission flight test attempt demo repeat repetition rep replicate experiment "
    "session game lauf durchlauf fahrt",
    Role.WORKER: "env environment worker robot agent vehicle actor rank roboter",
    Role.SETTING: "map scenario scene world level difficulty task course route track site location room hall floor "
    "operator driver tester user shift batch version firmware policy model controller "
    "checkpoint config condition weather layout karte szenario bediener carte scénario mapa escenario",
    Role.DATE: "date day week month year datum jour fecha día",
    Role.STEP: "step timestep frame tick seq schritt pas paso passo шаг",
    Role.TIME: "t time timestamp stamp clock sec secs zeit temps tiempo tempo время",
    Role.TOTAL: "steps timesteps frames length len return schritte",
    Role.DURATION: "duration seconds minutes dauer durée duración",
    Role.DONE: "done dones last terminals",
    Role.ENDING: "terminated terminateds termination terminations terminal truncated truncateds truncation "
    "truncations timeout timeouts",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_FILLERS = {"id", "ids", "idx", "index", "no", "nr", "num", "number", "n", "count", "uid", "uuid", "name", "is"}
_UNITS = {"s", "ms", "us", "ns"}
# "eval_episode" is an episode's id, and "reward_episode" is not.
_ID_PREFIXES = {"eval", "evaluation", "test", "train", "training", "global", "current", "env", "random", "reset"}
_STEP_DATA = {"step", "timestep", "time step", "frame", "tick", "action", "actions", "obs", "observation"}
_STEP_DATA |= {"observations", "observation state", "next obs", "new obs", "next observation", "next observations"}


def words_of(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return re.findall(r"[^\W\d_]+", folded(spaced))


def role_of(name: str) -> Role:
    """Return the role of the name's head word: "episode_step" and "step_in_episode" are both steps."""
    words = [word for word in words_of(name) if word not in _FILLERS | _UNITS]
    for preposition in ("per", "in", "since"):
        if preposition in words:
            words = words[: words.index(preposition)]
    if not words:
        return Role.UNKNOWN
    role = _ROLES.get(words[-1], Role.UNKNOWN)
    is_path = "/" in name or "." in name
    if role in (Role.EPISODE, Role.RUN) and not is_path and not set(words[:-1]) <= _ID_PREFIXES:
        return Role.UNKNOWN
    return role


def is_step_data(name: str) -> bool:
    """Tell whether a name is that of a step's data: "frame_index" or "action_3", but not "action_mode"."""
    words = [word for word in words_of(name) if word not in ("index", "idx", "id")]
    return " ".join(words) in _STEP_DATA
