"""What the widgets share: a box of controls that shows its errors and has a static form."""

from collections.abc import Callable, Sequence
from typing import Any

from ..core import InputError, StoreError
from ..core.html import macros

__all__ = ["HTML", "Controls", "refill", "widgets"]

try:
    import ipywidgets as widgets
except ImportError as error:
    raise ImportError("This needs ipywidgets. Install it with: pip install ipywidgets") from error


HTML = macros("ui/templates/widgets.html")


class Controls:
    """`widget` is the ipywidgets box. An error in a callback shows between its upper and lower parts."""

    def __init__(self, hook: str, upper: Sequence[Any], lower: Sequence[Any]) -> None:
        self._error = widgets.HTML().add_class("diptych-error")
        self.widget = widgets.VBox([*upper, self._error, *lower]).add_class(hook)

    def __repr__(self) -> str:
        return self._static()[0]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        text, html = self._static()
        return {**(self.widget._repr_mimebundle_(**options) or {}), "text/plain": text, "text/html": html}

    def _static(self) -> tuple[str, str]:
        """Return the text and the HTML that a saved notebook shows."""
        raise NotImplementedError

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:  # ipywidgets would send it to a log that nobody reads
            message = error if isinstance(error, InputError | StoreError) else f"{type(error).__name__}: {error}"
            self._error.value = str(HTML.notice(message))
        else:
            self._error.value = ""

    def _button(self, text: str, action: Callable[[], object], style: str = "") -> Any:
        button = widgets.Button(description=text, button_style=style, layout={"width": "auto", "min_width": "6em"})
        button.on_click(lambda _: self._attempt(action))
        return button


def refill(box: Any, children: Sequence[Any]) -> None:
    """Replace a box's children, and close the old ones, which ipywidgets would otherwise keep for ever."""
    old, box.children = list(box.children), children
    while old:
        part = old.pop()
        old += [
            *getattr(part, "children", ()),
            *(getattr(part, name) for name in ("layout", "style") if part.has_trait(name)),
        ]
        part.close()
