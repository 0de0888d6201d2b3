"""The panel of a call that runs in the background."""

import threading
import time
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets
from IPython.display import DisplayHandle

from ..core.html import block
from ..engine.progress import REDRAW_SECONDS
from .status import ACTIVE

if TYPE_CHECKING:
    from .background import Live


class Panel:
    """Follows a `Live` from a thread of its own, so that it moves while other cells run."""

    def __init__(self, live: "Live[Any]") -> None:
        self._live, self._lock = live, threading.RLock()
        self._displays: list[DisplayHandle] = []
        self._following = False
        self.status, self.problem = widgets.HTML(), widgets.HTML()
        self.stop = widgets.Button(description="Stop", tooltip="Save the requests in flight. Click again to drop them.")
        self.resume = widgets.Button(description="Resume", tooltip="Send what the store still lacks.")
        self.stop.on_click(self._stop)
        self.resume.on_click(self._resume)
        # The buttons come first, so that a new failure doesn't move them from under the pointer.
        self.widget = widgets.VBox([widgets.HBox([self.stop, self.resume]), self.problem, self.status])
        for each, name in ((self.widget, "live"), (self.stop, "stop"), (self.resume, "resume")):
            each.add_class(f"diptych-{name}")

    def show(self) -> None:
        """Display the panel in the current cell."""
        with self._lock:
            self._refresh()
            self._displays.append(handle := DisplayHandle())
            handle.display(self._bundle(), raw=True)
            if self._live.state in ACTIVE:
                self.follow()
            else:
                self.settle()

    def follow(self) -> None:
        """Redraw until the call ends."""
        with self._lock:
            self._refresh()
            if not self._following:
                self._following = True
                threading.Thread(target=self._follow, name="diptych panel", daemon=True).start()

    def settle(self) -> None:
        """Draw the end, also in the static form that a saved notebook keeps."""
        with self._lock:
            self._refresh()
            for handle in self._displays:
                handle.update(self._bundle(), raw=True)

    def _follow(self) -> None:
        while True:
            time.sleep(REDRAW_SECONDS)
            with self._lock:
                if self._live.state not in ACTIVE:
                    self._following = False
                    self.settle()
                    return
                self._refresh()

    def _refresh(self) -> None:
        status = self._live._status()
        self.status.value = status.as_html()
        self.stop.disabled = status.state not in ACTIVE
        self.resume.disabled = status.state in ACTIVE or status.is_complete

    def _bundle(self) -> dict[str, Any]:
        static = {"text/plain": repr(self._live), "text/html": self._live._repr_html_()}
        return {**(self.widget._repr_mimebundle_() or {}), **static}

    def _stop(self, _: object) -> None:
        self._live._watch.ask_to_stop()
        with self._lock:
            self._refresh()

    def _resume(self, _: object) -> None:
        self.problem.value = ""
        try:
            self._live.resume()
        except Exception as error:
            self.problem.value = str(block(f"{type(error).__name__}: {error}"))
