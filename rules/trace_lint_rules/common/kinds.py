"""The built-in kinds of file, as ``Summary.kind`` spells them, and what to call each."""

FLIGHT, STACKS, WATCHDOG_LOG = "flight", "stacks", "watchdog-log"
#: What to call the files of each built-in format, and so of each stage.
NOUNS = {
    "host": "host ET",
    "kineto": "Kineto trace",
    "linked": "linked trace",
    "chakra": "Chakra graph",
    "chakra-json": "Chakra dump",
}
