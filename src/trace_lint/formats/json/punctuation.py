"""JSON's punctuation, as the numbers that indexing bytes gives."""

QUOTE, COMMA, COLON = b'",:'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
