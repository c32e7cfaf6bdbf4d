"""The address of a table in a SQL database. Importing this module does not load SQLAlchemy."""

from typing import Self
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, Field

SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")


class SqlSource(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    url: str = Field(repr=False, description="A SQLAlchemy URL.")
    table: str | None = Field(
        default=None,
        description="A table or view, as `name` or `schema.name`. Required if there are several.",
    )
    password_env: str | None = Field(
        default=None, description="The environment variable that holds the password."
    )

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Parse the command-line form, `URL` or `URL#table`."""
        url, mark, table = text.rpartition("#")
        # A # before the host is part of the password.
        return cls(url=url, table=unquote(table)) if mark and "@" not in table else cls(url=text)


def is_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source
