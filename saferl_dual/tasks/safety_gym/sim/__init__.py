"""The native simulator of Safety-Gymnasium's Point and Car.

An *arena* (arenas.py) describes a task, and a *world* is the state of one environment. records.py packs both for the
kernels. world.py has a whole step, and cpu.py and cuda.py launch it.

The compiler fuses multiplications and additions, and which it fuses depends on the shape of the code. So even an edit
that keeps the arithmetic can change the last bits, and with them the results for a seed.
"""
