"""The formats as JSON Schemas."""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter

from trace_lint.formats.chakra import schema as chakra_schema
from trace_lint.formats.host import schema as host_schema
from trace_lint.formats.kineto import schema as kineto_schema

DIALECT = "https://json-schema.org/draft/2020-12/schema"
MODELS: dict[str, Any] = {
    "kineto": kineto_schema.KinetoDocument,
    "host": host_schema.HostDocument,
    "linked": host_schema.LinkedDocument,
    "chakra": chakra_schema.ChakraRecord,
}


def json_schema(model: Any) -> dict[str, Any]:
    schema = {"$schema": DIALECT, **TypeAdapter(model).json_schema()}
    if model in (host_schema.HostDocument, host_schema.LinkedDocument):
        schema["required"] = [*host_schema.HEADER_KEYS, "nodes"]
    return schema
