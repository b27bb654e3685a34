"""Waiting for a condition, which is the only kind of waiting that tests do."""

import time

# Only a failing test waits this long, so it can be generous to a loaded machine.
PATIENCE_S = 15.0
POLL_INTERVAL_S = 0.01


def wait_until(condition, what, timeout_s=PATIENCE_S, pause=time.sleep):
    """Returns the first true value of `condition()`, calling `pause(seconds)` between tries."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s:g} s for {what}")
        pause(POLL_INTERVAL_S)
    return value


def wait_for_value(read, expected, what, timeout_s=PATIENCE_S):
    """Waits until `read()` gives `expected`, and reports the last value if it never does."""
    deadline = time.monotonic() + timeout_s
    while (value := read()) != expected:
        if time.monotonic() > deadline:
            raise AssertionError(f"{what} is {value!r}, not {expected!r}, after {timeout_s:g} s")
        time.sleep(POLL_INTERVAL_S)
