"""A site file says where a campaign runs. It never changes a result."""

import re
import sys
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from farm.errors import InputError
from farm.settings import Settings

_WALLTIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d\d?))?(?::(\d\d?))?")


def walltime_seconds(text: str) -> int:
    """Any of SLURM's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not (match := _WALLTIME.fullmatch(text)):
        raise ValueError('write it as "HH:MM:SS" or "D-HH:MM:SS"')
    days, first, second, third = match.groups()
    fields = [first, second, third] if days or third else [0, first, second]
    hours, minutes, seconds = (int(field or 0) for field in fields)
    return ((int(days or 0) * 24 + hours) * 60 + minutes) * 60 + seconds


def _check_walltime(text: str) -> str:
    if walltime_seconds(text) < 60:
        raise ValueError('SLURM reads that as less than a minute; write it as "HH:MM:SS"')
    return text


def _check_memory(text: str) -> str:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(?:i?B)?", text, re.IGNORECASE)
    if not match or not float(match[1]):
        raise ValueError('give a size with its unit, such as "4GB"')
    return f"{match[1]}{match[2].upper()}iB"  # SLURM's gigabyte is 2³⁰ bytes


def _check_word(text: str) -> str:
    if not re.fullmatch(r"[\w.,@:+-]+", text):
        raise ValueError("it may hold only letters, digits and . , @ : + - _")
    return text


def _check_directive(text: str) -> str:
    text = text.removeprefix("#SBATCH").strip()
    if not text.startswith("-") or not text.isprintable():
        raise ValueError('write one sbatch option on one line, such as "--constraint=avx2"')
    if re.search(r"(^|\s)(-[JMa]|--(job-name|clusters?|array)\b)", text):
        raise ValueError("the campaign could not find its jobs again; use the keys job_name and jobs")
    return text


Walltime = Annotated[str, AfterValidator(_check_walltime)]
Memory = Annotated[str, AfterValidator(_check_memory)]
Word = Annotated[str, AfterValidator(_check_word)]


class Site(Settings):
    scheduler: Literal["local", "slurm"] = Field("local", description="What starts the workers")
    workers: int | None = Field(
        None,
        ge=0,
        description="Local only: worker processes (default: one a core of any CPU quota; 0: no Dask)",
    )
    jobs: int = Field(1, ge=1, description="Worker jobs to keep in the queue")
    cores: int = Field(1, ge=1, description="Cores, and so worker processes, of each job")
    memory: Memory | None = Field(
        None, description="Memory of each job; allow 600 MB a core. Leave it out where --mem is forbidden"
    )
    walltime: Walltime = Field(
        "01:00:00", description="Time limit of each job; jobs that reach it are replaced"
    )
    partition: Word | None = Field(None, description="sbatch's --partition")
    account: Word | None = Field(None, description="sbatch's --account")
    qos: Word | None = Field(None, description="sbatch's --qos")
    interface: Word | None = Field(None, description="Network interface of the workers, such as ib0")
    scheduler_interface: Word | None = Field(
        None, description="Network interface of the driver (default: `interface`, or else the host's name)"
    )
    prologue: list[str] = Field([], description="Shell lines that each job runs first, such as module loads")
    extra_directives: list[Annotated[str, AfterValidator(_check_directive)]] = Field(
        [], description="Further sbatch options"
    )
    scratch: str | None = Field(
        None, description="Folder for the workers' temporary files; $VARIABLES expand"
    )
    python: str | None = Field(None, description="The jobs' Python (default: the one that runs `farm`)")
    job_name: str | None = Field(None, description="Start of the jobs' names (default: the store's name)")
    driver_walltime: Walltime | None = Field(
        None, description="Time limit of `farm submit`'s driver, which then hands over (default: `walltime`)"
    )
    driver_memory: Memory = Field("2GB", description="Memory of `farm submit`'s driver, if `memory` is given")
    cell_timeout: float | None = Field(
        None,
        gt=0,
        description="Seconds after which a cell fails (default: 100 times its declared cost, at least 120)",
    )

    @model_validator(mode="after")
    def _keys_suit_scheduler(self) -> Self:
        given = self.model_fields_set
        if self.scheduler == "local" and (
            foreign := sorted(given - {"scheduler", "workers", "cell_timeout"})
        ):
            raise ValueError(f'{", ".join(foreign)}: only for scheduler = "slurm"; add that, or use workers')
        if self.scheduler == "slurm" and "workers" in given:
            raise ValueError('workers is only for scheduler = "local"; use jobs and cores')
        if self.scheduler == "slurm" and (missing := sorted({"jobs", "cores", "walltime"} - given)):
            raise ValueError(f'scheduler = "slurm" needs {", ".join(missing)}')
        asks_twice = self.memory or "driver_memory" in given
        if asks_twice and re.search(r"--mem(-per-|=| )", " ".join(self.extra_directives)):
            raise ValueError("extra_directives asks for memory, so leave out memory and driver_memory")
        return self

    @property
    def interpreter(self) -> str:
        return self.python or sys.executable

    @property
    def excluded_nodes(self) -> list[str]:
        return re.findall(r"(?:^| )(?:--exclude[= ]|-x ?)(\S+)", " ".join(self.extra_directives))

    def with_workers(self, workers: int) -> "Site":
        if workers < (least := int(self.scheduler != "local")):
            raise InputError(f"workers = {workers}: it should be at least {least}")
        if self.scheduler == "local":
            return self.model_copy(update={"workers": workers})
        return self.model_copy(update={"jobs": -(-workers // self.cores), "cores": min(self.cores, workers)})
