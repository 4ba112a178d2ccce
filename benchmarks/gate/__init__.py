"""The parts of gate_simulation.py."""
