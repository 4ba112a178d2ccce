"""Wraps `call` and `acall` on every LLM class, whenever it is defined."""

from __future__ import annotations

import functools
import inspect
from contextlib import suppress
from contextvars import Token
from typing import Any

from crewtrace.capture.interception import model_method
from crewtrace.capture.llm import calls, models, usage
from crewtrace.capture.llm.answers import UNKNOWN
from crewtrace.capture.llm.calls import Call
from crewtrace.capture.llm.clients import Clients
from crewtrace.capture.patches import Function, Patches
from crewtrace.recording import ambient, spans
from crewtrace.recording.faults import shielded, swallow

Begun = tuple[Call, Token[Any]] | None  # None after a fault of ours


class ModelClasses:
    def __init__(self, patches: Patches, base: Any) -> None:
        self._patches = patches
        self._base = base
        self._clients = Clients(patches)
        self._wrappers: set[Function] = set()
        self._custom_calls: dict[Call, tuple[Any, bool]] = {}  # its prompt, and if it is async

    def patch(self) -> None:
        self._clients.patch_imported()
        self._patches.wrap(self._base, "__init_subclass__", self._patching_subclasses)
        self._patches.wrap(self._base, "_track_token_usage_internal", _noting_usage)
        waiting = self._base.__subclasses__()
        while waiting:
            self._patch_class(cls := waiting.pop(0))
            waiting += cls.__subclasses__()

    def traced_instructor(self, original: Function) -> Function:
        """CrewAI's converter asks for structured output without going through `call`."""

        def ask(instructor: Any, *args: Any, **kwargs: Any) -> Any:
            if calls.active():
                return original(instructor, *args, **kwargs)
            llm, prompt = getattr(instructor, "llm", None), getattr(instructor, "content", None)
            begun = self._begin(llm, prompt, original)
            return self._through(begun, original, (instructor, *args), kwargs)

        return ask

    def _patching_subclasses(self, original: Function) -> Any:
        def init_subclass(cls: Any, /, **kwargs: Any) -> None:
            if is_inherited:
                super(self._base, cls).__init_subclass__(**kwargs)
            else:
                original(cls, **kwargs)
            with shielded("patching an LLM class"):
                self._patch_class(cls)

        is_inherited = "__init_subclass__" not in vars(self._base)
        if inspect.isfunction(original):
            return init_subclass
        # Patches does not take object's built-in for a classmethod, and cannot rename a bare one.
        return functools.partialmethod(classmethod(init_subclass))

    def _patch_class(self, cls: type) -> None:
        for name in ("call", "acall"):
            method = inspect.getattr_static(cls, name, None)
            is_placeholder = method is vars(self._base).get(name)
            if inspect.isfunction(method) and not is_placeholder and method not in self._wrappers:
                self._patches.wrap(cls, name, self._traced)

    def _traced(self, original: Function) -> Function:
        def call(llm: object, /, *args: Any, **kwargs: Any) -> Any:
            begun = self._begin(llm, args[0] if args else kwargs.get("messages", ()), original)
            return self._through(begun, original, (llm, *args), kwargs)

        async def acall(llm: object, /, *args: Any, **kwargs: Any) -> Any:
            begun = self._begin(llm, args[0] if args else kwargs.get("messages", ()), original)
            try:
                result = await model_method(original)(llm, *args, **kwargs)
            except BaseException as error:
                self._finish(begun, None, error)
                raise
            self._finish(begun, result, None)
            return result

        wrapper = acall if inspect.iscoroutinefunction(original) else call
        self._wrappers.add(wrapper)
        return wrapper

    def _through(
        self, begun: Begun, method: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        try:
            result = model_method(method)(*args, **kwargs)
        except BaseException as error:
            self._finish(begun, None, error)
            raise
        self._finish(begun, result, None)
        return result

    def _begin(self, llm: object, prompt: Any, method: Function) -> Begun:
        calls.refuse_if_stopped()
        try:
            self._clients.patch_imported()
            outer = calls.active()
            if outer is None and self._custom_calls:
                outer = self._caller_in_another_thread(llm, prompt, method)
            is_native = models.is_native(method)
            call = Call(llm, prompt, outer, native=is_native)
            if not is_native and not str(method.__module__).startswith("crewai."):
                self._custom_calls[call] = (prompt, inspect.iscoroutinefunction(method))
            return call, ambient.attach(call.context())
        except Exception as error:
            swallow(error, "starting a model call")
            return None

    def _finish(self, begun: Begun, result: Any, error: BaseException | None) -> None:
        if begun:
            call, token = begun
            ambient.reset(token)
            self._custom_calls.pop(call, None)
            try:
                call.finish(result, error)
            except Exception as fault:
                swallow(fault, "ending a model call")

    def _caller_in_another_thread(self, llm: object, prompt: Any, method: Function) -> Call | None:
        """A thread pool carries no context, but the prompt is still the very same object."""
        if spans.current() or inspect.iscoroutinefunction(method):
            return None
        for call, (its_prompt, is_async) in self._custom_calls.copy().items():
            # Outside a run, unrelated threads may share a constant prompt.
            is_related = is_async if call.llm is llm else call.span.run is not None
            if its_prompt is prompt and is_related:
                with suppress(KeyError):
                    del self._custom_calls[call]
                    return call
        return None


def _noting_usage(original: Function) -> Function:
    def track(llm: object, usage_data: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            # A native class's own counts are never used, so only their number is kept.
            if call := calls.active():
                call.reports.append(UNKNOWN if call.native else usage.of_report(usage_data))
        except Exception as error:
            swallow(error, "reading reported usage")
        return original(llm, usage_data, *args, **kwargs)

    return track
