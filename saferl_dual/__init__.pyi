from .envs.batched import BatchedEnv as BatchedEnv
from .envs.batched import Step as Step
from .envs.wrappers import ActionRepeat as ActionRepeat
from .errors import InputError as InputError
from .evaluation.calibration import OnlineDual as OnlineDual
from .evaluation.certificate import Certificate as Certificate
from .evaluation.selection import KeepBestFeasible as KeepBestFeasible
from .rl.costs import CostShaping as CostShaping
from .rl.ppo.algorithm import LagrangianPPO as LagrangianPPO
from .rl.ppo.augmented import AugmentedPPO as AugmentedPPO
from .rl.requirements import Chance as Chance
from .rl.requirements import CVaR as CVaR
from .rl.requirements import MeanCost as MeanCost
from .runs.weights import load_policy as load_policy
from .tasks.navigation.single import make_navigation as make_navigation
from .tasks.safety_gym.env import NativeVecEnv as NativeVecEnv
from .tasks.safety_gym.env import NativeVectorEnv as NativeVectorEnv
from .workflows.bag_replay import replay_bag as replay_bag
from .workflows.calibrate import calibrate as calibrate
from .workflows.certify import certify as certify
from .workflows.check import check as check
from .workflows.compare import compare as compare
from .workflows.export import export as export
from .workflows.log import certify_log as certify_log
from .workflows.seeds import train_seeds as train_seeds
from .workflows.train import train as train

__version__: str
