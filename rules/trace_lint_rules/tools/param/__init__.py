"""PARAM's comm_replay."""
