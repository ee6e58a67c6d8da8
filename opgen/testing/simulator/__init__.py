"""Two simulated CUDA devices, on which the real CuPy runs with no GPU and no driver.

CuPy compiles each kernel with NVRTC as it always does, and an interpreter runs the PTX. It checks
every access, and says nothing about speed or about work that overlaps in time.

    ptx -> assembler -> machine (templates/cuda/simulator/) <- driver, blas, sorting <- CuPy
"""

from opgen.testing.simulator.assembler import Untranslatable
from opgen.testing.simulator.hooks import install, is_installed, simulated_driver
from opgen.testing.simulator.machine import Fault

__all__ = ["Fault", "Untranslatable", "install", "is_installed", "simulated_driver"]
