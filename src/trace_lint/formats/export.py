"""Pydantic models as JSON Schemas."""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def json_schema(model: Any) -> dict[str, Any]:
    return {"$schema": DIALECT, **TypeAdapter(model).json_schema()}
