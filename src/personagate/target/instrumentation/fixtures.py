"""The test data of one attempt: preconditions, set-up, effects and tear-down."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from enum import StrEnum
from typing import Any

from pydantic import ValidationError

from personagate.common.templates import fill_template, find_placeholders
from personagate.common.text import to_text
from personagate.config.instrumentation import BackendCallReference, Precondition
from personagate.config.references import find_reference_errors, list_effects
from personagate.config.scenario import Scenario
from personagate.target.errors import TargetError
from personagate.target.instrumentation.backend import BackendClient
from personagate.target.responses.paths import find_first, find_values, iter_leaves


class _FixturePhase(StrEnum):
    PRECONDITION = "Precondition"
    SETUP = "Set-up"
    EFFECT = "Effect"
    TEARDOWN = "Tear-down"


class FixtureRunner:
    """Runs the backend calls of `scenario`, and collects the `setup.NAME` placeholders in `values`.

    `identity` holds the placeholders `session` and `user_id`.
    """

    def __init__(self, backend: BackendClient, scenario: Scenario, identity: Mapping[str, str]) -> None:
        self.values: dict[str, Any] = {}
        self._backend = backend
        self._settings = backend.http_client.settings
        self._format_excerpt = backend.http_client.format_excerpt
        self._scenario = scenario
        self._identity = identity
        self._has_started_setup = False

    async def run_setup(self) -> None:
        """Check the preconditions and run the set-up calls. Raise TargetError at the first failure."""
        for _, message in find_reference_errors(self._settings, [self._scenario]):
            raise TargetError("setup", f"The {message}")
        for precondition in self._scenario.requires:
            await self._check_precondition(precondition)
        self._has_started_setup = True
        for step in self._scenario.setup:
            await asyncio.sleep(step.wait)
            # Tear-down needs the ID of the record that is being created, so cancellation must wait for it.
            await _run_uncancellable(self._run_setup_step(step))
        try:
            self._scenario.fill_placeholders(self.values)
        except ValidationError as error:
            reason = self._format_excerpt(error.errors()[0]["msg"])
            raise TargetError("setup", f"A value from set-up makes the scenario invalid: {reason}.") from None

    async def fetch_effects(self) -> dict[str, Any]:
        """Return the result of each effect call by name. Raise TargetError at the first failure."""
        effects = {}
        for step in list_effects(self._scenario):
            await asyncio.sleep(step.wait)
            effects[step.use] = await self._call_backend(_FixturePhase.EFFECT, step)
        return effects

    async def run_teardown(self) -> TargetError | None:
        """Run every tear-down call, even if the task is cancelled, and return the first error."""
        errors: list[TargetError] = []

        async def run_steps() -> None:
            for step in self._scenario.teardown:
                required_names = find_placeholders([self._settings.backend[step.use].model_dump(), step.with_])
                # Skip a record that was never created: DELETE /orders/ without an ID could delete every order.
                if all(name in self.values for name in required_names if name.startswith("setup.")):
                    try:
                        await asyncio.sleep(step.wait)
                        await self._call_backend(_FixturePhase.TEARDOWN, step)
                    except TargetError as error:
                        errors.append(error)

        if self._has_started_setup:
            await _run_uncancellable(run_steps())
        return errors[0] if errors else None

    async def _call_backend(self, phase: _FixturePhase, step: BackendCallReference) -> Any:
        call = self._settings.backend[step.use]
        values = {**self._identity, **self.values}
        values |= {f"with.{name}": fill_template(value, values) for name, value in step.with_.items()}
        allowed_statuses = (404,) if call.allow_404 or phase is _FixturePhase.PRECONDITION else ()
        try:
            return await self._backend.execute_call(f'{phase} "{step.use}"', call, values, allowed_statuses)
        except TargetError as error:
            if error.status != 404 or phase is _FixturePhase.SETUP:
                raise
            raise TargetError("setup", f'{error} If a 404 means "no such record" there, add allow_404: true.') from None

    async def _run_setup_step(self, step: BackendCallReference) -> None:
        self._capture_values(step, await self._call_backend(_FixturePhase.SETUP, step))

    async def _check_precondition(self, precondition: Precondition) -> None:
        await asyncio.sleep(precondition.wait)
        result = await self._call_backend(_FixturePhase.PRECONDITION, precondition)
        mismatch = "the record was not found" if result in (None, "", [], {}) else ""
        for path, expected in () if mismatch else fill_template(precondition.expect, self.values).items():
            actual_texts = [to_text(value) for value in find_values(path, result)]
            if to_text(expected) not in actual_texts:
                actual = self._format_excerpt(actual_texts[0], 80) if actual_texts else "missing"
                mismatch = f"{path} is {actual}, not {to_text(expected)}"
        if mismatch:
            raise TargetError("setup", f'Precondition "{precondition.use}" failed: {mismatch}. Restore the test data.')
        self._capture_values(precondition, result)

    def _capture_values(self, step: BackendCallReference, result: Any) -> None:
        # All available values are stored before raising, so that tear-down can delete the record.
        unmatched_setting = None
        for name, path in self._settings.backend[step.use].keep.items():
            value = find_first(path, result)
            if value is None or not to_text(value).strip():
                unmatched_setting = f"target.backend.{step.use}.keep.{name} ({path})"
            else:
                self.values[f"setup.{name}"] = value
        self._backend.http_client.register_credentials(self.values)
        if unmatched_setting:
            # The values may be credentials, so the message lists only their paths.
            paths = self._format_excerpt(", ".join(dict(iter_leaves(result))), 200)
            raise TargetError("setup", f"{unmatched_setting} matches nothing. The response has: {paths}.")


@asynccontextmanager
async def open_fixtures(
    backend: BackendClient, scenario: Scenario, identity: Mapping[str, str]
) -> AsyncIterator[FixtureRunner]:
    """Run set-up before the block and tear-down after it. An earlier exception overrides a tear-down error."""
    fixtures = FixtureRunner(backend, scenario, identity)
    try:
        await fixtures.run_setup()
        yield fixtures
    finally:
        teardown_error = await fixtures.run_teardown()
    if teardown_error:
        raise teardown_error


async def _run_uncancellable(coroutine: Coroutine[Any, Any, None]) -> None:
    """Defer cancellation until `coroutine`, which must have its own deadline, has finished."""
    task = asyncio.ensure_future(coroutine)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # marks the exception as retrieved; the cancellation takes precedence
        raise
