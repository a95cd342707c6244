"""The bare endpoint that benchmarks.service compares with: it commits one row, straight through the driver.

It is written in both of the usual ways, `inline` (async def) and `threads` (def), as either can be faster.
"""

import os
import sqlite3
import sys
import threading

import psycopg
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

app, local, one_writer = FastAPI(), threading.local(), threading.Lock()


class Asked(BaseModel):
    participant: str
    time: int
    context: dict
    available: bool


def main(style: str, port: int) -> None:
    db = os.environ["BHTPR_DB"]
    create = "CREATE TABLE IF NOT EXISTS bare (participant TEXT, time BIGINT, context TEXT)"
    if "://" in db:
        with psycopg.connect(db) as connection:
            connection.execute(create)

        def commit(row: tuple) -> None:
            if not hasattr(local, "connection"):
                local.connection = psycopg.connect(db, autocommit=True)
            local.connection.execute("INSERT INTO bare VALUES (%s, %s, %s)", row)

    else:
        file = sqlite3.connect(db, isolation_level=None, check_same_thread=False)
        file.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {create}")

        def commit(row: tuple) -> None:
            with one_writer:
                file.execute("INSERT INTO bare VALUES (?, ?, ?)", row)

    def threads(asked: Asked) -> dict:
        commit((asked.participant, asked.time, str(asked.context)))
        return {"action": 0, "probabilities": [0.5, 0.5]}

    async def inline(asked: Asked) -> dict:
        return threads(asked)

    app.post("/v1/decisions")({"inline": inline, "threads": threads}[style])
    app.get("/health")(lambda: "ok")
    uvicorn.run(app, port=port, access_log=False)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[-1]))
