"""Rules about a sound capture: how useful it is, and where its time goes."""
