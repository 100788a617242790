"""Toy models, fake servers and drivers that the tests share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
SAVED = ROOT / "tests" / "saved"
