#!/usr/bin/env python3
"""Copies readings and waterings into reports.db, for as long as it runs."""

import sqlite3
from contextlib import closing
from typing import Any

import busbar

TOPICS = ["sensor/", "zone/"]
TABLES = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS place (one INTEGER PRIMARY KEY, seq INTEGER, store TEXT, term);
    CREATE TABLE IF NOT EXISTS readings (seq INTEGER PRIMARY KEY, time TEXT, zone TEXT, moisture REAL);
    CREATE TABLE IF NOT EXISTS waterings (seq INTEGER PRIMARY KEY, time TEXT, zone TEXT, litres INTEGER, why TEXT);
"""


def open_database() -> sqlite3.Connection:
    database = sqlite3.connect("reports.db", timeout=30)
    database.executescript(TABLES)
    return database


def place(database: sqlite3.Connection) -> dict[str, Any]:
    """The arguments with which `follow` goes on after the last change that the database has."""
    row = database.execute("SELECT seq, store, term FROM place").fetchone()
    return dict(zip(["after", "store", "term"], row, strict=True)) if row else {}


def store(database: sqlite3.Connection, change: busbar.Change) -> None:
    """Commits a change together with the place, so that each counts once, even while two programs follow."""
    row = (change.seq, change.time.isoformat(), change.key)
    with database:
        database.execute("BEGIN IMMEDIATE")
        if change.seq <= place(database).get("after", 0):
            return
        database.execute("REPLACE INTO place VALUES (1, ?, ?, ?)", (change.seq, change.store, change.term))
        if change.command == "bus.erase":
            table = "readings" if change.plugin == "sensor" else "waterings"
            database.execute(f"DELETE FROM {table} WHERE zone = ?", (change.key,))
        if change.command == "sensor.record" and change.state:
            database.execute("INSERT INTO readings VALUES (?, ?, ?, ?)", (*row, change.state["moisture"]))
        for notice in change.notices:
            if notice.name in ("watered", "failed"):
                outcome = (notice.data.get("litres"), notice.data.get("why"))
                database.execute("INSERT INTO waterings VALUES (?, ?, ?, ?, ?)", (*row, *outcome))


def main() -> None:
    with closing(open_database()) as database, busbar.Client() as bus:
        # As a consumer it has the journal kept for it, and its lag shown.
        start = place(database) or {"after": bus.call("stats")["oldest"] - 1}
        for change in bus.follow(TOPICS, consumer="reports", **start):
            store(database, change)


if __name__ == "__main__":
    main()
