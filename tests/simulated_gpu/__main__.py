"""Runs a module on the simulated GPUs: python -m simulated_gpu MODULE [ARGUMENT ...]"""

import runpy
import sys

from simulated_gpu import install

install()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
