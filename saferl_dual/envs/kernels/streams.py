"""A random generator for each world: SplitMix64 (Steele, Lea and Flood, 2014), with its state in `world.stream`."""

import numpy as np

from saferl_dual.envs.kernels.jit import Record, portable

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MIX_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_MIX_SECOND = np.uint64(0x94D049BB133111EB)


@portable
def mixed(bits: np.uint64) -> np.uint64:
    """Return SplitMix64's hash of 64 bits."""
    bits = (bits ^ (bits >> np.uint64(30))) * _MIX_FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _MIX_SECOND
    return bits ^ (bits >> np.uint64(31))


@portable
def _next_bits(world: Record) -> np.uint64:
    world.stream += _INCREMENT
    return mixed(world.stream)


@portable
def restart_stream(world: Record) -> None:
    """Seed the generator with a hash of `world.seed`, so that neighbouring seeds give unrelated streams."""
    world.stream = world.seed
    world.stream = _next_bits(world)


@portable
def uniform(world: Record, low: float, high: float) -> float:
    """Return a uniform random number in [low, high), from the top 53 of the next 64 bits."""
    return low + (high - low) * float(_next_bits(world) >> np.uint64(11)) * 2.0**-53
