"""An action as the page, HTTP and `nextpatient alarms` all ask for it."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nextpatient.errors import InputError
from nextpatient.settings.stream import Number
from nextpatient.store import Store
from nextpatient.store.settings import THRESHOLDS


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

    def carry_out(self, store: Store) -> None:
        """Do it, and record it."""
        key = self.parts or None
        if self.limits and self.action != "threshold":
            raise InputError(f"{self.action} changes no threshold: use the action threshold")
        match self.action:
            case "acknowledge":
                if not self.alarm_id:
                    raise InputError("say which alarm to acknowledge: give its alarm_id")
                store.acknowledge(self.alarm_id, self.by, self.note)
            case "accept":
                store.accept(key, self.by, self.note, self.alarm_id)
            case "mark":
                store.mark(key, self.note, self.by)
            case "reset":
                store.reset(key, self.by, self.note)
            case "threshold":
                store.set_thresholds(key, self.by, self.note, **self.limits)
