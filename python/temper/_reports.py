"""What inspecting, profiling and verifying an engine give, and describing the machine."""

from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from temper import _native
from temper._options import choice_name

_Report = TypeVar("_Report")


@dataclass(frozen=True)
class Trial:
    """A candidate for a step, as the builder found it."""

    tactic: str
    config: str
    time_us: float
    """Zero if it was not timed."""
    rejected: str
    """Why it declined or was dropped."""


@dataclass(frozen=True)
class Step:
    """Layers of the model that were fused, and the kernels that compute them."""

    kind: str
    layers: list[str]
    tactic: str
    config: str
    precision: str
    layout: str
    inputs: list[str]
    outputs: list[str]
    sources: list[int]
    """The positions of the steps whose results it reads."""
    trials: list[Trial]
    flops: int
    traffic_bytes: int
    live_bytes: int
    kernel_count: int
    time_us: float
    """Only from `Engine.profile`."""


@dataclass(frozen=True)
class Memory:
    """What an engine and one context take, at the sizes that the engine was tuned for."""

    weight_bytes: int
    activation_bytes: int
    """With workspaces, inputs, outputs and states."""
    state_bytes: int
    largest_activation_bytes: int
    """At the profiles' largest sizes."""
    host_copy_bytes: int
    """What an engine on a GPU keeps of its weights on the host too, so that it can be saved."""


@dataclass(frozen=True)
class StoredPlan:
    device_fingerprint: str
    profile: int
    tuned_for: dict[str, int]
    """The size of each named dimension."""


@dataclass(frozen=True)
class Peaks:
    """What a device reaches at best, measured with Temper's own tactics on large, simple problems."""

    flops_per_us: float
    bytes_per_us: float
    empty_step_us: float

    def floor_us(self, step: Step) -> float:
        """The roofline: the least time that the step's arithmetic or its traffic allows."""
        return _native.Peaks(*astuple(self)).floor_us(step.flops, step.traffic_bytes)


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: int
    """90 stands for sm_90."""
    memory_bytes: int


@dataclass(frozen=True)
class Library:
    """One of NVIDIA's, which are opened at run time."""

    name: str
    path: str
    """Empty if it was not found."""
    version: str
    is_usable: bool
    failure: str
    """If not, why, and what to install."""


@dataclass(frozen=True)
class System:
    cpu_name: str
    cpu_fingerprint: str
    """Processors with the same one can use each other's plans."""
    gpus: list[Gpu]
    gpu_failure: str
    """Why there are none."""
    libraries: list[Library]
    timing_cache: Path | None
    """The default one."""


@dataclass(frozen=True)
class OutputCheck:
    shape: tuple[int, ...]
    expected_shape: tuple[int, ...]
    error: float
    """The relative error of floats, and for other types the share of the elements that differ."""
    verdict: str
    """One of "passed" and "failed", or "all-nan" or "empty" if there was nothing to compare."""


@dataclass(frozen=True)
class LayerCheck:
    """How a value inside the engine compares with the reference's."""

    layers: list[str]
    op: str
    dtype: str
    error: float
    reference_peak: float


@dataclass(frozen=True)
class Verification:
    """It is true if the engine passed."""

    passed: bool
    tolerance: float
    reference: str
    """What the outputs were compared with, in words."""
    outputs: dict[str, OutputCheck]
    states: dict[str, OutputCheck]
    steps: int
    """How many ran. Each check is from the step at which it was worst, and a step that fails is the last."""
    run_error: str
    """The message of a run that an overflow stopped. There are no outputs then."""
    first_overflow: LayerCheck | None
    first_divergence: LayerCheck | None
    layers_to_widen: list[str]
    """After an overflow, those whose values are out of their type's range."""

    def __bool__(self) -> bool:
        return self.passed


def _copied(report: type[_Report], native: object, **converted: Any) -> _Report:
    names = (field.name for field in fields(report))  # type: ignore[arg-type]
    return report(**{name: converted[name] if name in converted else getattr(native, name) for name in names})


def steps_of(plan: _native.PlanInfo) -> list[Step]:
    return [_copied(Step, step, trials=[_copied(Trial, trial) for trial in step.trials]) for step in plan.steps]


def memory_of(native: _native.MemoryInfo) -> Memory:
    return _copied(Memory, native)


def stored_plan_of(native: _native.StoredPlanInfo) -> StoredPlan:
    return _copied(StoredPlan, native)


def peaks_of(native: _native.Peaks) -> Peaks:
    return _copied(Peaks, native)


def system_of(native: _native.SystemInfo) -> System:
    gpus, libraries = [_copied(Gpu, gpu) for gpu in native.gpus], [_copied(Library, each) for each in native.libraries]
    return _copied(System, native, gpus=gpus, libraries=libraries)


def verification_of(native: _native.Verification) -> Verification:
    def layer(check: _native.LayerCheck | None) -> LayerCheck | None:
        return None if check is None else _copied(LayerCheck, check, dtype=check.dtype.name)

    def by_name(checks: list[_native.OutputCheck]) -> dict[str, OutputCheck]:
        return {
            each.name: OutputCheck(tuple(each.shape), tuple(each.expected_shape), each.error, choice_name(each.verdict))
            for each in checks
        }

    return _copied(
        Verification,
        native,
        outputs=by_name(native.outputs),
        states=by_name(native.states),
        first_overflow=layer(native.first_overflow),
        first_divergence=layer(native.first_divergence),
    )
