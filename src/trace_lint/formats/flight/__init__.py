"""Flight-recorder dumps, and the watchdog logs that stand in for them."""
