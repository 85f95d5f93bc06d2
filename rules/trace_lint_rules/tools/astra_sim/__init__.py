"""The ASTRA-sim simulator."""
