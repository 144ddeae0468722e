#!/usr/bin/env python3
"""The report job: brings reports.db up to the head, prints a line of JSON for each zone, and ends."""

import json
from contextlib import closing

import busbar
import projection

QUERY = """
    SELECT zone, count(moisture) AS readings, min(moisture) AS driest,
        count(litres) AS waterings, coalesce(sum(litres), 0) AS litres, count(why) AS failures
    FROM (SELECT zone, moisture, NULL AS litres, NULL AS why FROM readings
        UNION ALL SELECT zone, NULL, litres, why FROM waterings)
    GROUP BY zone ORDER BY zone
"""


def main() -> None:
    with closing(projection.open_database()) as database, busbar.Client() as bus:
        for change in bus.follow(projection.TOPICS, until_head=True, **projection.place(database)):
            projection.store(database, change)
        rows = database.execute(QUERY)
        names = [name for name, *_ in rows.description]
        for row in rows:
            print(json.dumps(dict(zip(names, row, strict=True))))


if __name__ == "__main__":
    main()
