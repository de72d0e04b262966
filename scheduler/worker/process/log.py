"""A case's output, of which the start and the end are kept however much there is."""

import re

from benchfleet.schemas.masking import mask

HEAD_BYTES = 64 << 10
TAIL_BYTES = 192 << 10
_EXCERPT_LINES = 12
_EXCERPT_BYTES = 1500
_WORD = re.compile(rb"\S{0,256}")
# A traceback's frames in our code and in torch's would crowd out the model's own.
_PLUMBING = re.compile(
    r'^(  File "(<frozen |[^"\n]*/(scheduler/child|torch)/).*\n(    .*\n)*|Extension modules:.*)',
    re.MULTILINE,
)


class Log:
    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        excess = len(self._kept) - HEAD_BYTES - TAIL_BYTES
        if excess > 0:
            del self._kept[HEAD_BYTES : HEAD_BYTES + excess]
            self._dropped += excess

    def text(self) -> str:
        content = bytes(self._kept)
        if self._dropped:
            head, tail = content[:HEAD_BYTES], content[HEAD_BYTES:]
            # Half of a secret could not be recognised, so the words that were cut go too.
            cut = [len(_WORD.match(end)[0]) for end in (head[::-1], tail)]  # type: ignore[index]
            gap = f"\n[... {self._dropped + sum(cut):,} bytes left out ...]\n".encode()
            content = head[: len(head) - cut[0]] + gap + tail[cut[1] :]
        return mask(content.decode(errors="replace"))

    def tail(self) -> str:
        """The tail is short enough for a row's reason."""
        text = _PLUMBING.sub("", self._kept[-TAIL_BYTES // 4 :].decode(errors="replace"))
        lines = [line for line in text.splitlines() if line.strip()]
        return mask("\n".join(lines[-_EXCERPT_LINES:]))[-_EXCERPT_BYTES:]
