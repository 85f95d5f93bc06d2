from trace_lint.version import __version__
