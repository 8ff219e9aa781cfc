"""A long run that saves a checkpoint when the scheduler warns it, and goes on from there when it is started again.

mpiexec -n 4 python preemptible.py state      # then, from another shell: kill -USR1 <mpiexec's process id>
mpiexec -n 3 python preemptible.py state      # resumes

Under Slurm, `#SBATCH --signal=USR1@120` sends that warning to the ranks two minutes before the time limit.
"""

import argparse
import signal
from pathlib import Path

import mpishard as ms
import mpishard.numpy as np
from mpishard.io import load_checkpoint, save_checkpoint

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("checkpoint", type=Path, help="a folder to start from, if it exists, and to save to")
parser.add_argument("--steps", type=int, default=1_000_000, help="the step to stop at")
args = parser.parse_args()

mesh = ms.DeviceMesh()
if mesh.comm.bcast(args.checkpoint.exists()):
    state = load_checkpoint(args.checkpoint)
else:
    state = {"wave": np.sin(np.linspace(0, 2 * np.pi, 1000, endpoint=False)), "step": 0}

with ms.catch_signals(signal.SIGUSR1, signal.SIGTERM) as caught:
    if mesh.rank == 0:
        print(f"starting at step {state['step']}", flush=True)
    # Every rank asks between two steps, so all stop at the same one, whichever of them was signalled.
    while state["step"] < args.steps and not caught():
        state["wave"] += 0.5 * (np.roll(state["wave"], 1) - state["wave"])
        state["step"] += 1
    save_checkpoint(args.checkpoint, state)

height = state["wave"].max()
if mesh.rank == 0:
    print(f"{'finished' if state['step'] >= args.steps else 'stopped'} at step {state['step']}: height {height:.9f}")
