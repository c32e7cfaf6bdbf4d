"""Input limits (listed in docs/data.md) and defaults. The CLI's help imports nothing heavier."""

from enum import StrEnum

MIN_ROWS = 10
MAX_COLUMNS = 2000
MAX_LEVELS = 100
MAX_NAME_LENGTH = 200
MAX_SITES = 1000
MAX_FILE_BYTES = 2 * 1024**3  # for formats that are read into memory: all but Parquet and SQL
MAX_DOCUMENT_BYTES = 16 * 1024**2
MAX_RESAMPLES = 1000
DEFAULT_SIGNIFICANCE = 0.01
DEFAULT_LEVEL = 0.9


class Method(StrEnum):
    REFINED = "refined"
    PAPER = "paper"


class TargetPopulation(StrEnum):
    """The patients over whom a marginal effect is averaged."""

    ALL = "ate"
    TREATED = "att"
