"""From tokens, as they come, to text that is final: whole characters, and nothing that may begin a stop string."""

from collections.abc import Callable, Sequence

_INCOMPLETE = "\ufffd"
_CONTEXT_TOKENS = 8


class TextStream:
    """A token's text depends on its neighbours, so each is decoded behind the last ones that gave any text.

    `before` are the tokens whose text this continues, if it does.
    """

    def __init__(
        self, decode: Callable[[Sequence[int]], str], stops: Sequence[str], before: Sequence[int] = ()
    ) -> None:
        self._decode, self._stops = decode, stops
        # Starting inside a character would turn a whole run of byte tokens into replacement characters.
        starts = range(max(len(before) - _CONTEXT_TOKENS, 0), len(before))
        start = next((each for each in starts if not decode(before[each:]).startswith(_INCOMPLETE)), len(before))
        self._window = list(before[start:])
        self._settled_tokens = len(self._window)
        self._taken = len(decode(self._window).rstrip(_INCOMPLETE))  # Characters of the window's text.
        self._held = ""
        self.has_stopped = False

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self._decode(self._window)
        whole = text.rstrip(_INCOMPLETE)
        new = whole[self._taken :]
        self._taken += len(new)
        if new and whole == text:
            del self._window[: self._settled_tokens]
            self._settled_tokens, self._taken = len(self._window), len(self._decode(self._window))
        return self._release(new, is_last=False)

    def finish(self) -> str:
        """What was held back."""
        return "" if self.has_stopped else self._release(self._decode(self._window)[self._taken :], is_last=True)

    def _release(self, new: str, *, is_last: bool) -> str:
        text = self._held + new
        if places := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.has_stopped = True
            return text[: min(places)]
        beginnings = (place for place in range(len(text)) if any(stop.startswith(text[place:]) for stop in self._stops))
        end = len(text) if is_last or not self._stops else next(beginnings, len(text))
        self._held = text[end:]
        return text[:end]
