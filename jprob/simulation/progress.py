"""The progress bar of a sweep."""

import sys
from typing import Any

import jax

from jprob.simulation.ledger import Ledger

# A sweep that ends sooner shows nothing.
DELAY_SECONDS = 0.5


class Progress:
    """Shows the replicates finished, the time left and the failures, from the first process."""

    def __init__(self, ledger: Ledger, show: bool | None) -> None:
        self._ledger = ledger
        self._bar: Any = None
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        if (on_terminal if show is None else show) and jax.process_index() == 0:
            from tqdm import tqdm

            self._bar = tqdm(
                desc="sweep",
                total=len(ledger.finished),
                initial=ledger.counts["finished"],
                unit=" replicates",
                unit_scale=True,
                miniters=0,
                smoothing=0.05,
                delay=0 if show else DELAY_SECONDS,
            )

    def update(self) -> None:
        if self._bar is not None:
            if n_failed := self._ledger.counts["failed"]:
                self._bar.set_postfix_str(f"{n_failed} failed", refresh=False)
            self._bar.update(self._ledger.counts["finished"] - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self.update()
            self._bar.close()
