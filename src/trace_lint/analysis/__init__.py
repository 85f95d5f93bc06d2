"""Internal: how calls are made of records, files paired, and collectives followed."""
