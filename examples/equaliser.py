"""An adaptive channel equaliser, for a Cortex-M4.

    python examples/equaliser.py

4-PAM symbols pass through a multipath channel, a saturating amplifier and additive noise. The network
recovers them. When the channel changes, it adapts by RLS on the known preamble of each frame. The data is
synthetic.
"""

from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

import esngen
from esngen.online.replay import replay
from esngen.train.config import Effort

SYMBOL_LEVELS = np.array([-3.0, -1.0, 1.0, 3.0])
FRAME_LENGTH, PREAMBLE_LENGTH = 250, 50  # in symbols
DECISION_DELAY = 1  # in samples: the index of the channel's main tap
CHANNEL_TAPS, CHANGED_CHANNEL_TAPS = (0.1, 1.0, 0.35, -0.15), (0.1, 0.85, 0.1, 0.1)


def simulate_channel(
    symbol_count: int, taps: tuple[float, ...], seed: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the received samples and the delayed symbols, each of shape (symbol_count, 1)."""
    rng = np.random.default_rng(seed)
    symbols = rng.choice(SYMBOL_LEVELS, symbol_count)
    received = 6 * np.tanh(np.convolve(symbols, taps)[:symbol_count] / 6) + rng.normal(0, 0.1, symbol_count)
    return received[:, None], np.roll(symbols, DECISION_DELAY)[:, None]


def create_preamble_mask(symbol_count: int) -> NDArray[np.bool_]:
    return np.arange(symbol_count) % FRAME_LENGTH < PREAMBLE_LENGTH


def compute_symbol_error_rate(outputs: NDArray[np.floating], symbols: NDArray[np.float64]) -> float:
    """Return the fraction of wrong decisions, excluding the preambles."""
    decisions = SYMBOL_LEVELS[np.abs(outputs - SYMBOL_LEVELS).argmin(axis=1)]
    return float(np.mean((decisions != symbols[:, 0])[~create_preamble_mask(len(symbols))]))


def main(output_directory: Path = Path("out"), effort: Effort = "normal") -> dict[str, float]:
    """Train on one simulated channel, test on it and on another, and export a header that adapts online."""
    model = esngen.fit(*simulate_channel(2000, CHANNEL_TAPS, seed=0), effort=effort)

    received, symbols = simulate_channel(20_000, CHANNEL_TAPS, seed=1)
    changed_received, changed_symbols = simulate_channel(20_000, CHANGED_CHANNEL_TAPS, seed=2)
    targets = np.where(create_preamble_mask(len(changed_symbols))[:, None], changed_symbols, np.nan)
    (adapted_outputs,), _ = replay(model, [changed_received], [targets], "rls")
    error_rates = {
        "no equaliser": compute_symbol_error_rate(received, symbols),
        "equalised": compute_symbol_error_rate(model.predict(received), symbols),
        "changed channel, frozen": compute_symbol_error_rate(
            model.predict(changed_received), changed_symbols
        ),
        "changed channel, adapted": compute_symbol_error_rate(adapted_outputs, changed_symbols),
    }
    print("Symbol error rate on simulated signals:")
    for name, error_rate in error_rates.items():
        print(f"  {name}: {error_rate:.2%}")

    header = esngen.export(model, output_directory, name="equaliser", target="cortex-m4", online="rls")
    print(f"Wrote {header}. Call equaliser_learn after each step of a preamble.")
    return error_rates


if __name__ == "__main__":
    typer.run(main)
