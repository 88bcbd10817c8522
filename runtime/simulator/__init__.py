"""A strict simulator of PTX. docs/simulator.md says what it checks and how."""

from sparsec.runtime.simulator.batch import MULTIPROCESSORS
from sparsec.runtime.simulator.device import Module, Simulator
from sparsec.runtime.simulator.errors import SimulationError
from sparsec.runtime.simulator.statistics import Statistics

__all__ = ["MULTIPROCESSORS", "Module", "SimulationError", "Simulator", "Statistics"]
