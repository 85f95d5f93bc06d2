"""HolisticTraceAnalysis."""
