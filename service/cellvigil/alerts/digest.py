"""Decides when alerts become a notification, so that people are told at once and not told again and again."""

from collections.abc import Sequence

from msgspec import Struct

from cellvigil.messages import Alert

GATHER_S = 20.0  # for the alerts that the same round of the plate raises
QUIET_S = 3600.0  # after a notification, further alerts of its rule wait this long and go out together
_MOST_LINES = 12


class Digest(Struct):
    """What one recipient has yet to hear, and has heard."""

    cursor: int = 0  # the last `seq` taken in
    waiting: list[Alert] = []
    last_told: dict[str, float] = {}  # rule -> Unix time
    firing: dict[str, set[str]] = {}  # rule -> scopes
    plate_wide: set[str] = set()  # rules of which it has been said that they concern most of the plate

    def take(self, alert: Alert) -> None:
        scopes = self.firing.setdefault(alert.rule, set())
        if alert.state == "firing":
            scopes.add(alert.scope)
            if alert.rule not in self.plate_wide:
                self.waiting.append(alert)
            if alert.plate_wide:
                self.plate_wide.add(alert.rule)
        else:
            scopes.discard(alert.scope)
            if not scopes:  # the all-clear is told once, for the last scope
                self.plate_wide.discard(alert.rule)
                self.waiting.append(alert)

    def due(self, now: float, is_last_chance: bool, backlog_at: float = 0.0) -> list[Alert]:
        """What a backlog raises waits until that is worked off, and goes out apart from the rest."""

        def is_due(alert: Alert) -> bool:
            is_quiet = now < self.last_told.get(alert.rule, -QUIET_S) + QUIET_S and not alert.plate_wide
            return now >= alert.published_at + GATHER_S and not is_quiet

        past = [alert for alert in self.waiting if alert.past]
        rules = {alert.rule for alert in self.waiting if not alert.past and (is_last_chance or is_due(alert))}
        is_caught_up = (
            is_last_chance or now >= min(backlog_at + GATHER_S, past[0].published_at + QUIET_S) if past else False
        )
        # The past of a rule must not be told after its present.
        if is_caught_up or any(alert.rule in rules for alert in past):
            return past
        return [alert for alert in self.waiting if alert.rule in rules]

    def told(self, alerts: Sequence[Alert], now: float) -> None:
        self.waiting = [alert for alert in self.waiting if alert not in alerts]
        # An all-clear must not hold up the next alarm.
        self.last_told |= {alert.rule: now if alert.state == "firing" and not alert.past else 0.0 for alert in alerts}


def title(instrument: str, subject: str) -> str:
    return f"cellvigil on {' '.join(instrument.split())}: {subject}"


def compose(alerts: Sequence[Alert]) -> tuple[str, str]:
    """The title and the body. The title holds nothing that came from the microscope."""
    firing = sorted({alert.rule.replace("_", " ") for alert in alerts if alert.state == "firing"})
    lines = [alert.message for alert in sorted(alerts, key=lambda alert: not alert.plate_wide)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"And {len(lines) - _MOST_LINES} more: see alerts.csv."]
    subject = ", ".join(firing) or "all clear"
    if alerts[0].past:
        states = {(alert.rule, alert.scope): alert.state for alert in alerts}
        outcome = "Not all of it was over" if "firing" in states.values() else "It was over"
        lines.insert(0, f"This happened earlier, and was found in a backlog of images. {outcome} at the backlog's end.")
        subject = f"past: {subject}"
    heading = title(alerts[0].instrument, subject)
    return heading, "\n".join([*lines, f"Run {alerts[0].run}."])
