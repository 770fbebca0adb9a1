"""A gesture classifier for a three-axis accelerometer, as on a micro:bit.

    python examples/gestures.py

The two circular gestures differ only in the order of their samples, so order-independent statistics cannot
separate them. The data is synthetic.
"""

from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

import esngen
from esngen.train.config import Effort

GESTURES = ("anticlockwise", "clockwise", "shake", "tap")


def simulate_gesture(gesture: str, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return about 1 s of acceleration at 40 Hz, (rows, 3) in g, with a random speed, amplitude and tilt."""
    time = np.linspace(0, 1, rng.integers(30, 50))
    phase, zeros = 2 * np.pi * (1.5 * time + rng.random()), np.zeros_like(time)
    pulse = np.exp(-(((time - rng.uniform(0.3, 0.7)) / 0.05) ** 2))
    motion = {
        "anticlockwise": [np.cos(phase), np.sin(phase), zeros],
        "clockwise": [np.cos(phase), -np.sin(phase), zeros],
        "shake": [np.sin(3 * phase), zeros, zeros],
        "tap": [zeros, zeros, 2 * pulse],
    }[gesture]
    gravity = rng.normal([0, 0, 1], 0.1)
    return rng.uniform(0.5, 1.2) * np.column_stack(motion) + gravity + rng.normal(0, 0.1, (len(time), 3))


def simulate_dataset(recordings_per_class: int, seed: int) -> tuple[list[NDArray[np.float64]], list[str]]:
    """Return the recordings and their labels."""
    rng, labels = np.random.default_rng(seed), list(GESTURES) * recordings_per_class
    return [simulate_gesture(label, rng) for label in labels], labels


def main(output_directory: Path = Path("out"), effort: Effort = "normal") -> dict[str, float]:
    """Train on 25 simulated recordings of each gesture, test on 100 more of each, and export."""
    recordings, labels = simulate_dataset(25, seed=0)
    model = esngen.fit(recordings, labels=labels, effort=effort)

    recordings, labels = simulate_dataset(100, seed=1)
    predicted = np.array([row_labels[-1] for row_labels in model.classify(recordings)])
    accuracies = {name: float(np.mean(predicted[np.array(labels) == name] == name)) for name in GESTURES}
    print("Accuracy on simulated test recordings:")
    for name, accuracy in accuracies.items():
        print(f"  {name}: {accuracy:.0%}")

    header = esngen.export(model, output_directory, name="gesture", target="cortex-m0")
    print(f"Wrote {header}. Call gesture_init at the start of a gesture, and gesture_class at its end.")
    return accuracies


if __name__ == "__main__":
    typer.run(main)
