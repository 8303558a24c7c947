"""``python -m examples.demo [TOPIC ...]`` prints each topic's results and saves one figure."""

import argparse
import importlib
import io
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.typing import NDArray

TOPICS = [
    "dependence",
    "transport",
    "two_sample",
    "bridge",
    "projection",
    "frontiers",
    "estimation",
    "orthogonal",
    "change",
    "simulation",
]
PANELS_PER_ROW = 4
# The time is nearly all compilation, which uses one core per process.
N_PROCESSES = 2


def run_topic(topic: str) -> tuple[str, NDArray]:
    """What a topic prints, and its panel's pixels."""
    figure = Figure(figsize=(4.8, 3.6), layout="constrained")
    with redirect_stdout(io.StringIO()) as printed:
        importlib.import_module(f"examples.demo.{topic}").run(figure.subplots())
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return printed.getvalue(), np.array(canvas.buffer_rgba())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    parser.add_argument("--output", type=Path, default=Path("output"), help="the figures' folder")
    options = parser.parse_args()
    topics, panels = options.topics or TOPICS, []
    if unknown := set(topics) - set(TOPICS):
        parser.error(f"no topic named {', '.join(unknown)}; choose from {', '.join(TOPICS)}")
    options.output.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(N_PROCESSES, multiprocessing.get_context("spawn")) as pool:
        for topic, (text, panel) in zip(topics, pool.map(run_topic, topics), strict=True):
            print(text, flush=True)
            imsave(options.output / f"{topic}.png", panel)
            panels.append(panel)
    width = min(PANELS_PER_ROW, len(panels))
    panels += [np.full_like(panels[0], 255)] * (-len(panels) % width)
    rows = [np.hstack(panels[first : first + width]) for first in range(0, len(panels), width)]
    imsave(options.output / "demo.png", np.vstack(rows))
    print(f"The figure is in {options.output / 'demo.png'}")
