"""An action as the page, HTTP and `nextpatient alarms` all ask for it."""

import hashlib
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nextpatient.errors import InputError
from nextpatient.settings.stream import Number
from nextpatient.store import Store
from nextpatient.store.actions import Request
from nextpatient.updater.thresholds import THRESHOLDS


class Action(BaseModel):
    """What to do, to which alarm or stream, who is doing it, and why."""

    model_config = ConfigDict(extra="forbid")

    action: Literal["acknowledge", "accept", "mark", "reset", "threshold"]
    by: str
    note: str = ""
    key: str | list[str] = []
    alarm_id: str | None = None
    threshold: Number | None = None
    lower_threshold: Number | None = None
    request_id: str | None = Field(None, description="Any unique text. It makes a retry safe.")
    after: int | None = Field(
        None,
        ge=0,
        lt=2**63,
        description="The `last_action` of the stream in /forecasts. If someone has since done the "
        "like, this is refused with 409.",
    )

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        """Read an action from JSON, or raise an `InputError` that names the field."""
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{next(iter(fault['loc']), 'the body')}: {fault['msg']}") from None

    @property
    def limits(self) -> dict[str, float | None]:
        """The thresholds that were given. One that is given as null is to be removed."""
        return self.model_dump(include={*THRESHOLDS}, exclude_unset=True)

    @property
    def parts(self) -> tuple[str, ...]:
        """The key, with a part for each key column."""
        return (self.key,) if isinstance(self.key, str) else tuple(self.key)

    @property
    def request(self) -> Request:
        """An id that comes again with other fields is another request."""
        content = self.model_dump_json(exclude={"after"}, exclude_unset=True).encode()
        return Request(self.request_id and hashlib.sha256(content).hexdigest(), self.after)

    def carry_out(self, store: Store) -> None:
        """Do it, and record it."""
        key, request = self.parts or None, self.request
        if self.limits and self.action != "threshold":
            raise InputError(f"{self.action} changes no threshold: use the action threshold")
        match self.action:
            case "acknowledge":
                if not self.alarm_id:
                    raise InputError("say which alarm to acknowledge: give its alarm_id")
                store.acknowledge(self.alarm_id, self.by, self.note, request=request)
            case "accept":
                store.accept(key, self.by, self.note, self.alarm_id, request=request)
            case "mark":
                store.mark(key, self.note, self.by, request=request)
            case "reset":
                store.reset(key, self.by, self.note, request=request)
            case "threshold":
                store.set_thresholds(key, self.by, self.note, request=request, **self.limits)
