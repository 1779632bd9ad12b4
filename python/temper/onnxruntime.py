"""Temper as an execution provider of ONNX Runtime 1.23 or later.

temper.onnxruntime.register()
onnxruntime.InferenceSession("m.onnx", providers=["TemperExecutionProvider", "CPUExecutionProvider"])
"""

import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from temper._error import Error

__all__ = ["PROVIDER", "library_path", "register"]

PROVIDER = "TemperExecutionProvider"

_REQUEST_KEY = "temper.requested_providers"
_registering = threading.Lock()


def library_path() -> Path:
    """The plugin, for ONNX Runtime's `RegisterExecutionProviderLibrary` in any language."""
    return Path(__file__).parent / "lib" / "libtemper_onnxruntime.so"


def register() -> None:
    """Makes the provider known to ONNX Runtime, under the name `PROVIDER`. Calling it again is harmless."""
    import onnxruntime  # noqa: PLC0415 - it is optional, and `import temper` brings this module

    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23):
        raise Error(f"the provider needs ONNX Runtime 1.23 or later, not {onnxruntime.__version__}", "unsupported")
    if not library_path().exists():
        raise Error("this Temper was built without ONNX Runtime's headers, so it has no provider", "unsupported")
    with _registering:
        if not _devices(onnxruntime):
            onnxruntime.register_execution_provider_library(PROVIDER, str(library_path()))
        if PROVIDER not in onnxruntime.get_available_providers():
            _teach_the_name(onnxruntime)


def _devices(onnxruntime: Any) -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


def _teach_the_name(onnxruntime: Any) -> None:
    """Older releases take a plugin only through `SessionOptions`, so a list that names ours is moved there."""
    built_in = onnxruntime.get_available_providers
    create = onnxruntime.InferenceSession._create_inference_session
    normalize = onnxruntime.capi.onnxruntime_inference_collection.check_and_normalize_provider_args

    def create_session(session: Any, providers: Any, options: Any, *arguments: Any, **keywords: Any) -> None:
        if PROVIDER in [each[0] if isinstance(each, tuple) else each for each in providers or ()]:
            request = list(zip(*normalize(providers, options, onnxruntime.get_available_providers()), strict=True))
            session._sess_options = session._sess_options or onnxruntime.SessionOptions()
            _add_providers(onnxruntime, session._sess_options, request)
            providers = options = None
        create(session, providers, options, *arguments, **keywords)

    onnxruntime.get_available_providers = lambda: [*built_in(), PROVIDER]
    onnxruntime.InferenceSession._create_inference_session = create_session


def _add_providers(onnxruntime: Any, session_options: Any, request: Sequence[tuple[str, dict[str, str]]]) -> None:
    digest = hashlib.sha256(repr(request).encode()).hexdigest()
    if session_options.has_providers():
        # They can be neither removed nor copied, so only the same list can use these options again.
        try:
            if session_options.get_session_config_entry(_REQUEST_KEY) == digest:
                return
        except RuntimeError:
            pass
        raise Error(f"ONNX Runtime {onnxruntime.__version__} needs new SessionOptions for each list of providers")
    for name, options in request:
        if name == PROVIDER:
            wanted = options.get("device_id", "0")
            devices = [device for device in _devices(onnxruntime) if device.ep_options["device_id"] == wanted]
            if not devices:
                raise Error(f"there is no device with the device_id {wanted}")
            session_options.add_provider_for_devices(devices, options)
        else:
            session_options.add_provider(name, options)
    session_options.add_session_config_entry(_REQUEST_KEY, digest)
