"""What `torch.compile` calls: engines for one piece of a graph, one for each set of weights that it is given.

Dynamo passes a module's weights as arguments, and reuses a graph for other instances of the module's class. Folding and
packing them is much of an engine's speed, so they are built in where a change can be noticed: by checksums on a GPU, or
with `freeze_weights` by watching PyTorch, which spares the GPU but misses writes that bypass it. Others are inputs.
"""

import collections
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from temper._build import build
from temper._engine import Engine
from temper._error import Error
from temper._native import LaunchingGuard
from temper.torch import _checksums, _guards, _weights
from temper.torch._cache import key_of
from temper.torch._log import log
from temper.torch._piece import Interface, make_network
from temper.torch._settings import Settings
from temper.torch._variant import Arguments, Variant, is_asynchronous

# A weight becomes an input of the engine once it has outdated this many that had served fewer calls than that.
_MOST_SHORT_LIVES = 2
_SHORT_LIFE_CALLS = 1000
# Likewise if it moves, or something clears its mark, before each of so many calls in a row.
_MOST_ALARMS = 32


class CompiledPiece:
    """Builds at its first call, when the weights are at hand.

    Args:
        graph: Gives the ATen graph, which a cached engine makes unnecessary.
        fallback: Does the same work in PyTorch.
    """

    __name__ = "temper_engine"

    def __init__(
        self,
        interface: Interface,
        graph: Callable[[], torch.fx.GraphModule],
        fallback: Callable[..., Any],
        settings: Settings,
    ) -> None:
        self._interface, self._graph, self._fallback = interface, functools.cache(graph), fallback
        self._settings = settings
        self._options = settings.for_device(torch.device(interface.device))
        self._is_on_gpu = interface.device != "cpu"
        self._uses_checksums = settings.freezes_weights is None
        self._freezable = {None: interface.checked, True: interface.weights, False: []}[settings.freezes_weights]
        self._variants: dict[int, Variant] = {}  # By the identity of their first weight.
        self._first_weight = next(iter(self._freezable or interface.weights), None)
        self._short_lives: collections.Counter[int] = collections.Counter()
        self._captured: set[Variant] = set()  # The caller's CUDA graphs point into these, so they are never freed.
        self._without_weights: Variant | None = None
        self._retired: list[Variant] = []  # At most one. It has no weights, so the next owner can have it.
        self._weight_forms: list[tuple[torch.Size, torch.dtype]] = []
        self._has_failed = False
        self._lock = threading.RLock()

    def launch_before_guards(self, module: torch.fx.GraphModule) -> None:
        """For a piece that Dynamo will call in place of `module`, which it is compiling now."""
        if is_asynchronous(self._interface.device) and _guards.can_run_first(module):
            _guards.check_first(LaunchingGuard(_guards.finders_of(module), self._first_weight, self._variants).check)

    def __call__(self, *arguments: Any) -> Sequence[torch.Tensor]:
        is_captured = self._is_on_gpu and torch._C._cuda_isCurrentStreamCapturing()
        owner = 0 if self._first_weight is None else id(arguments[self._first_weight])
        variant = self._variants.get(owner)
        if is_captured and self._uses_checksums and (variant is None or variant.digests):
            variant, results = self._for_capture(), None
        elif variant is None or (results := variant.run_if_current(arguments)) is None:
            with self._lock:
                variant, results = None if self._has_failed else self._renew(owner, arguments), None
        if variant is None:
            return self._fallback(*arguments)  # type: ignore[no-any-return]
        if is_captured:
            self._captured.add(variant)
        return variant.run(arguments) if results is None else results

    def _for_capture(self) -> Variant | None:
        """No check runs when the caller's CUDA graph is replayed, so its engine must read the weights."""
        with self._lock:
            if self._interface.has_gpu_constants:
                self._settings.report_fallback('a captured call; set "freeze_weights", and call once before capturing')
            elif self._without_weights is None and not self._has_failed and (engine := self._engine({}, ())):
                self._without_weights = Variant(engine, self._interface, {})
            return self._without_weights

    def _renew(self, owner: int, arguments: Arguments) -> Variant | None:
        # Some releases of Dynamo do not look at a module's weights again while it has the same parameter objects.
        forms = [(arguments[index].shape, arguments[index].dtype) for index in self._freezable]
        self._weight_forms = self._weight_forms or forms
        if forms != self._weight_forms:
            self._settings.report_fallback("a call whose weights have new shapes or types; use torch.compiler.reset()")
            return None
        old = self._variants.get(owner)
        digests = self._digests(old, arguments)
        variant = old if old is not None and old.digests == digests else self._replacement(old, digests, arguments)
        if variant is None:
            return None
        variant.references = []
        if self._first_weight is not None:
            variant.references.append(_upon_death(arguments[self._first_weight], self._retire, owner))
        if weights := variant.weights_in(arguments):
            variant.watch = (_checksums.Watch if self._uses_checksums else _weights.Watch)(weights)
            variant.references.append(_upon_death(weights[0].untyped_storage(), self._release, owner))
        self._variants[owner] = variant
        return variant

    def _replacement(self, old: Variant | None, digests: dict[int, str], arguments: Arguments) -> Variant | None:
        if old is not None:
            log.info("the weights have changed, so the engine is replaced")
        if not digests and self._retired:
            return self._retired.pop()
        if variable := len(self._freezable) - len(digests):
            log.info("%d weights keep changing or are not in PyTorch's own memory, so each call reads them", variable)
        try:
            engine = self._engine(digests, arguments)
        except Error as error:
            if error.code != "out_of_memory" or not self._uses_checksums or not digests:
                raise
            log.warning("the GPU has no room for a copy of the weights, so each call reads them: %s", error)
            self._short_lives.update(dict.fromkeys(digests, _MOST_SHORT_LIVES))
            return self._replacement(None, {}, arguments)
        return None if engine is None else Variant(engine, self._interface, digests)

    def _digests(self, old: Variant | None, arguments: Arguments) -> dict[int, str]:
        """Of the weights that are to be built in."""
        known: dict[int, str] = {}
        if old is not None and old.watch is not None:
            suspects = dict(zip(old.digests, old.watch.suspects(old.weights_in(arguments)), strict=True))
            known = {index: digest for index, digest in old.digests.items() if not suspects[index]}
            old.alarms += 1
            if old.alarms > _MOST_ALARMS:
                self._short_lives.update(dict.fromkeys(old.digests.keys() - known.keys(), _MOST_SHORT_LIVES))
        watched = [index for index in self._freezable if self._is_steady(index)]
        if self._uses_checksums:
            known = dict(zip(watched, _checksums.digests_of([arguments[index] for index in watched]), strict=True))
        else:
            watched = [index for index in watched if _weights.mark(arguments[index])]
            unknown = [index for index in watched if index not in known]
            known |= zip(unknown, _weights.digests_of([arguments[index] for index in unknown]), strict=True)
        if old is not None and old.calls < _SHORT_LIFE_CALLS:
            self._short_lives.update(index for index, digest in old.digests.items() if known.get(index) != digest)
        return {index: known[index] for index in watched if self._is_steady(index)}

    def _is_steady(self, weight: int) -> bool:
        return self._short_lives[weight] < _MOST_SHORT_LIVES

    def _retire(self, owner: int) -> None:
        """Frees the engine of a module that is gone."""
        variant = self._variants.pop(owner, None)
        if variant is not None and not variant.digests and variant.calls < _SHORT_LIFE_CALLS:
            self._retired = [variant]
        elif variant is not None and variant.calls == 1:  # As with `functional_call` on new tensors each time.
            self._short_lives.update(variant.digests.keys())

    def _release(self, owner: int) -> None:
        """Frees the engine of a module whose weights have moved, as they do when it is offloaded to the host."""
        variant = self._variants.pop(owner, None)
        if variant is not None and variant.calls < _SHORT_LIFE_CALLS:
            self._short_lives.update(variant.digests.keys())

    def _engine(self, digests: dict[int, str], arguments: Arguments) -> Engine | None:
        options, cache = dict(self._options), self._settings.cache
        hardware = (
            torch.cuda.get_device_name(options["device"])
            if self._is_on_gpu
            else torch.backends.cpu.get_cpu_capability()
        )
        key = key_of(self._interface.key, digests, sorted(options.items()), hardware)
        engine = cache.read_engine(key, device=options["device"], threads=options.get("threads", 0))
        if engine is not None:
            log.info("loaded %s from the cache", engine)
            return engine
        try:
            network, dims, matches = make_network(self._graph(), self._interface, {i: arguments[i] for i in digests})
            # A pattern may be meant for another piece of the model.
            patterns = options.pop("layer_precisions", None) or {}
            engine = build(
                network, dims=dims, layer_precisions={p: patterns[p] for p in filter(matches, patterns)}, **options
            )
        except Error as error:
            if error.code not in ("unsupported", "invalid_model", "internal") or not self._settings.may_fall_back:
                raise
            log.warning("Temper leaves a graph to PyTorch, since it cannot build it: %s", error)
            self._has_failed = True
            return None
        log.info("built %s", engine)
        cache.write(key, engine)
        return engine


def _upon_death(target: object, method: Callable[[int], None], owner: int) -> object:
    """A reference to `target` that calls `method` for as long as it is kept. It keeps neither alive."""
    weak_method = weakref.WeakMethod(method)

    def call(_reference: object) -> None:
        if (alive := weak_method()) is not None:
            alive(owner)

    return weakref.ref(target, call)
