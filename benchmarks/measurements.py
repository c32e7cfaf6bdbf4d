"""The JSON format of benchmarks/results: measurements with their hardware and versions."""

import platform
import re
from collections.abc import Iterator
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import psutil
from pydantic import BaseModel

from orion_core.site.workers import get_cpu_count

Measurement = dict[str, Any]
Measurements = dict[str, Measurement]
MeasurementStream = Iterator[tuple[str, Measurement]]

RECORDED_PACKAGES = ("orion-causal", "numba", "numpy", "polars")


class MeasurementEnvironment(BaseModel):
    date: date
    machine: str
    versions: dict[str, str]

    @classmethod
    def from_host(cls) -> Self:
        match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cpu = match[1] if match else platform.machine()
        memory_gib = psutil.virtual_memory().total / 2**30
        versions = {package: version(package) for package in RECORDED_PACKAGES}
        return cls(
            date=date.today(),
            machine=f"{get_cpu_count()} cores of {cpu}, {memory_gib:.0f} GiB, {platform.system()}",
            versions={"Python": platform.python_version(), **versions},
        )

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        return f"Measured on {self.date}: {self.machine}; {versions}."


class MeasurementFile(BaseModel):
    """The results of one part. Measurements are updated singly, so each has its own environment."""

    format: Literal[1] = 1
    rows: Measurements = {}
    settings: dict[str, MeasurementEnvironment] = {}

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_text()) if path.exists() else cls()

    def add_measurement(self, name: str, measurement: Measurement) -> None:
        self.rows[name], self.settings[name] = measurement, MeasurementEnvironment.from_host()

    def write_json(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.model_dump_json(indent=1) + "\n")

    @property
    def provenance(self) -> str:
        return " ".join(dict.fromkeys(map(str, self.settings.values())))
