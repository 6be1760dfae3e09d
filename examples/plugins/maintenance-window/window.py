"""Disruptive operations only inside a weekly maintenance window."""

# A plugin has no files, so everything that it needs is imported here, while it is built.
import json
from dataclasses import dataclass
from datetime import datetime, time, timedelta, timezone

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.admit import Answer, Answer_Allow, Answer_Refuse
from wit_world.imports import context
from wit_world.imports.facts import Snapshot

DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DISRUPTIONS = ["none", "live", "shutdown", "reimage", "destroy"]
DEFAULTS = {"days": ["sat", "sun"], "start": "00:00", "hours": 24, "utc_offset": 0, "from_disruption": "shutdown"}


@dataclass
class Window:
    days: list[str]
    start: time
    length: timedelta
    zone: timezone
    harmless: list[str]

    @classmethod
    def parse(cls, text: str) -> "Window":
        settings = DEFAULTS | json.loads(text)
        days, hours, offset = settings["days"], settings["hours"], settings["utc_offset"]
        if unknown := settings.keys() - DEFAULTS.keys():
            raise ValueError(f"unknown key `{min(unknown)}`; the keys are {', '.join(DEFAULTS)}")
        if not isinstance(days, list) or not days or any(day not in DAYS for day in days):
            raise ValueError(f"`days` must list some of {', '.join(DAYS)}")
        if not isinstance(hours, int | float) or not 0 < hours <= 168:
            raise ValueError("`hours` must be a number above 0, and at most 168")
        if not isinstance(offset, int | float) or not -24 < offset < 24:
            raise ValueError("`utc_offset` must be a number of hours, such as -5 or 5.5")
        if settings["from_disruption"] not in DISRUPTIONS[1:]:
            raise ValueError(f"`from_disruption` must be one of {', '.join(DISRUPTIONS[1:])}")
        try:
            start = time.fromisoformat(settings["start"])
        except (TypeError, ValueError):
            raise ValueError('`start` must be a time of day such as "22:30"') from None
        harmless = DISRUPTIONS[: DISRUPTIONS.index(settings["from_disruption"])]
        return cls(days, start, timedelta(hours=hours), timezone(timedelta(hours=offset)), harmless)

    def opening(self, now: datetime) -> datetime:
        """When the window that `now` lies in opened, or else when the next one opens."""
        today = datetime.combine(now.date(), self.start, self.zone)
        openings = (today + timedelta(days=days) for days in range(-7, 8))
        return next(at for at in openings if DAYS[at.weekday()] in self.days and now < at + self.length)


class Validation(exports.Validation):
    def validate(self, settings: str) -> None:
        try:
            Window.parse(settings)
        except ValueError as error:
            raise Err(str(error)) from None


class Admit(exports.Admit):
    def decide(self, facts: Snapshot) -> Answer:
        window = Window.parse(context.settings())
        plan, request = facts.plan(), facts.request()
        disruption = plan.disruption() if plan else None
        if disruption in window.harmless:
            return Answer_Allow(f"the disruption is only {disruption}")
        seconds = request.time() if request else None
        if seconds is None:
            return Answer_Refuse("the time is unknown")

        now = datetime.fromtimestamp(seconds, window.zone)
        context.log(f"it is {show(now)}")
        opening = window.opening(now)
        if opening <= now:
            return Answer_Allow(f"inside the maintenance window that opened on {show(opening)}")
        return Answer_Refuse(f"outside the maintenance window; try again from {show(opening)}")


def show(moment: datetime) -> str:
    return f"{DAYS[moment.weekday()]} {moment.isoformat(' ', 'minutes')}"
