"""Each entity's latest recorded state during a rehearsal, in bounded memory."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlite3

MEMORY_BYTES = 16 << 20
# About what Python spends on an entry besides its key and text.
_ENTRY_BYTES = 220


class EarlierStates:
    """Keeps texts in memory until that is full, and then moves them all to a temporary file.

    SQLite makes the file for this user alone and unlinks it at once, so no state is left behind, even by a kill.
    """

    def __init__(self) -> None:
        self._recent: dict[str, tuple[int, bytes]] = {}
        self._bytes = 0
        self._file: sqlite3.Connection | None = None

    def get(self, key: str, seq: int) -> bytes | None:
        """The entity's text, if it is that of this change."""
        found = self._recent.get(key)
        if found is None and self._file:
            found = self._file.execute("SELECT seq, text FROM states WHERE key = ?", [key]).fetchone()
        return found[1] if found and found[0] == seq else None

    def put(self, key: str, seq: int, text: bytes) -> None:
        replaced = self._recent.get(key)
        self._bytes += len(text) + (-len(replaced[1]) if replaced else len(key) + _ENTRY_BYTES)
        self._recent[key] = (seq, text)
        if self._bytes > MEMORY_BYTES:
            self._spill()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        # Some builds of Python lack this module, and only a large rehearsal needs it.
        import sqlite3

        try:
            if self._file is None:
                self._file = sqlite3.connect("")
                self._file.execute("PRAGMA journal_mode = OFF")
                self._file.execute("CREATE TABLE states (key TEXT PRIMARY KEY, seq INTEGER, text BLOB)")
            with self._file:
                rows = ((key, *self._recent[key]) for key in sorted(self._recent))
                self._file.executemany("REPLACE INTO states VALUES (?, ?, ?)", rows)
        except sqlite3.Error as error:
            raise OSError(f"Earlier states cannot be kept in a temporary file: {error}. Set TMPDIR.") from error
        self._recent.clear()
        self._bytes = 0
