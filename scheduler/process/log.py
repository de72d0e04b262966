"""A case's output, of which the start and the end are kept however much there is."""

HEAD_BYTES = 64 << 10
TAIL_BYTES = 192 << 10
_EXCERPT_LINES = 12
_EXCERPT_BYTES = 1500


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
        gap = f"\n[... {self._dropped:,} bytes left out ...]\n" if self._dropped else ""
        content = self._kept[:HEAD_BYTES] + gap.encode() + self._kept[HEAD_BYTES:]
        return content.decode(errors="replace")

    def tail(self) -> str:
        """Short enough for a row's reason."""
        lines = self._kept[-16 * _EXCERPT_BYTES :].decode(errors="replace").splitlines()
        # After a fatal signal, Python ends with our own frames and a list of extension modules.
        noise = ("scheduler/measure/", "Extension modules:")
        telling = [line for line in lines if line.strip() and not any(n in line for n in noise)]
        return "\n".join(telling[-_EXCERPT_LINES:])[-_EXCERPT_BYTES:]
