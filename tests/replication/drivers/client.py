"""A replication client on psycopg2. `mod.rs` describes its arguments and commands."""

import select
import sys

import psycopg2
from psycopg2.extras import (
    LogicalReplicationConnection,
    PhysicalReplicationConnection,
    ReplicationCursor,
)


def run_sql(cursor: ReplicationCursor, text: str) -> None:
    try:
        cursor.execute(text)
    except psycopg2.ProgrammingError as error:
        # This is how psycopg2 passes on the server's EmptyQueryResponse.
        if str(error) != "can't execute an empty query":
            raise


def read(cursor: ReplicationCursor, excess: int) -> str:
    while (message := cursor.read_message()) is None:
        select.select([cursor], [], [])
    # The manual's examples acknowledge a message by its start.
    position = message.data_start + excess
    cursor.send_feedback(flush_lsn=position, reply=True)
    return f"{len(message.payload)} {position}"


def obey(cursor: ReplicationCursor, is_logical: bool, line: str) -> str:
    command, _, argument = line.partition(" ")
    match command:
        case "sql":
            run_sql(cursor, argument)
        case "create":
            cursor.create_replication_slot(argument, output_plugin="any" if is_logical else None)
        case "create-temporary":
            kind = "LOGICAL any" if is_logical else "PHYSICAL RESERVE_WAL"
            cursor.execute(f"CREATE_REPLICATION_SLOT {argument} TEMPORARY {kind}")
        case "start":
            slot, position = argument.split()
            high, low = (int(half, 16) for half in position.split("/"))
            options = {"unreleased": "on"} if is_logical else None
            cursor.start_replication(slot_name=slot, start_lsn=high << 32 | low, options=options)
        case "read":
            return read(cursor, int(argument))
        case "idle":
            if cursor.read_message() is not None:
                return "unexpected data"
            cursor.send_feedback(reply=True)
        case _:
            raise ValueError(line)
    return "ok"


def main() -> None:
    port, kind = sys.argv[1:]
    is_logical = kind == "logical"
    factory = LogicalReplicationConnection if is_logical else PhysicalReplicationConnection
    settings = f"host=127.0.0.1 port={port} user=u dbname=log application_name=a"
    cursor = psycopg2.connect(settings, connection_factory=factory).cursor()
    assert isinstance(cursor, ReplicationCursor)
    for line in sys.stdin:
        try:
            answer = obey(cursor, is_logical, line.rstrip("\n"))
        except psycopg2.Error as error:
            answer = f"error {error.pgcode} {error!r}"
        print(answer, flush=True)


if __name__ == "__main__":
    main()
