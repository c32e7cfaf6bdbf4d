"""The base model of config files, which are saved with their field descriptions as comments."""

import textwrap
from pathlib import Path
from typing import Self

import yaml
from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from orion_core.base.documents import load_document
from orion_core.base.files import write_private_file


class ConfigFile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: int = 1

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, content: object) -> object:
        """Treat YAML nulls as unset. They arrive as strings, like every scalar."""
        if isinstance(content, dict):
            return {key: value for key, value in content.items() if value not in ("null", "~")}
        return content

    @field_validator("format")
    @classmethod
    def _validate_format(cls, version: int) -> int:
        if version != 1:
            raise ValueError(f"this release reads format 1 only, not {version}. Upgrade ORION")
        return version

    @classmethod
    def load(cls, path: Path) -> Self:
        return load_document(cls, path, "config")

    def save(self, path: Path) -> None:
        """Write every top-level key with its comment, so that a reviewer also sees the defaults."""
        values = self.model_dump(mode="json") | self.model_dump(mode="json", exclude_defaults=True)
        sections = [_format_comment(self.__doc__)]
        for name, field in type(self).model_fields.items():
            entry = yaml.safe_dump({name: values[name]}, allow_unicode=True, sort_keys=False)
            sections.append(_format_comment(field.description) + entry)
        write_private_file(path, "\n".join(sections).encode())


def _format_comment(text: str | None) -> str:
    paragraphs = (text or "").splitlines()
    return "".join(f"# {line}\n" for part in paragraphs for line in textwrap.wrap(part, 94))
