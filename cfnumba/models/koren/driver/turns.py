"""Which worker runs which step of a wave. The results don't depend on it.

Each block of items takes the same steps in a wave: its cell on every diagonal and, in a model with
sums, a step before those and one after. A cell can start once its users have left the next block.
"""

from cfnumba.jit.atomics import StepCounters, claim, pause, progress_of
from cfnumba.jit.compiling import helper
from cfnumba.jit.structs import Struct

FINISHED = -1


class Turns(Struct):
    counters: StepCounters
    n_blocks: int
    has_sums: int
    n_waves: int
    n_workers: int

    def steps_in_wave(self) -> int:
        return self.n_blocks + 2 * self.has_sums

    def after(self, block: int, ahead: int) -> int:
        return block + ahead - self.n_blocks * (block + ahead >= self.n_blocks)

    def can_start(self, block: int, step: int) -> bool:
        diagonal = step % self.steps_in_wave() - self.has_sums
        # The first cells read every block's part of z, and the last step every group's G.
        needs_all = self.has_sums and (diagonal == 0 or diagonal == self.n_blocks)
        for ahead in range(1, self.n_blocks if needs_all else 2):
            if progress_of(self.counters, self.after(block, ahead))[0] < step:
                return False
        return True


@helper
def take_turn(turns: Turns, worker: int) -> tuple[int, int]:
    """Claim a block's next step, or get `FINISHED` for the block if none is left.

    A worker keeps to its own blocks, whose items are in its cache, while any of them can go on.
    """
    home = worker * turns.n_blocks // turns.n_workers
    n_own = (worker + 1) * turns.n_blocks // turns.n_workers - home
    n_steps, n_tries = turns.n_waves * turns.steps_in_wave(), 0
    while True:
        chosen, earliest, any_left = FINISHED, n_steps, False
        for turn in range(turns.n_blocks):
            if turn == n_own and chosen != FINISHED:
                break
            block = turns.after(home, turn)
            step, running = progress_of(turns.counters, block)
            any_left |= step + running < n_steps
            if not running and step < earliest and turns.can_start(block, step):
                chosen, earliest = block, step
        if not any_left or (chosen != FINISHED and claim(turns.counters, chosen, earliest)):
            return chosen, earliest
        n_tries += 1
        pause(n_tries)
