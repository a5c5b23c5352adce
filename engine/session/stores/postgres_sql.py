"""Every statement that `PostgresStore` sends. None is assembled at run time.

Names and lines are `bytea` for three reasons. `text` and `jsonb` cannot hold NUL. `jsonb` would
reorder a line's keys, which breaks its checksum. And a damaged line that is copied from a file
need not be UTF-8.

`postgres_log.py` explains positions, writers and stamps.
"""

# Users have these tables, so they cannot change.
CREATE_TABLES = """
CREATE TABLE turncontext_sessions (
    id uuid PRIMARY KEY,
    name bytea NOT NULL UNIQUE
);
CREATE TABLE turncontext_lines (
    session uuid NOT NULL REFERENCES turncontext_sessions ON DELETE CASCADE,
    position bigint NOT NULL,
    writer uuid NOT NULL,
    written timestamptz NOT NULL DEFAULT now(),
    checkpoint boolean NOT NULL,
    line bytea NOT NULL,
    PRIMARY KEY (session, position)
);
CREATE INDEX turncontext_checkpoints ON turncontext_lines (session, position) WHERE checkpoint;
"""

SERVER_PROCESS = "SELECT pg_backend_pid()"

# The next page of names after a given one.
NAMES = "SELECT name FROM turncontext_sessions WHERE name > %s ORDER BY name LIMIT 1000"
FIND_SESSION = "SELECT id FROM turncontext_sessions WHERE name = %s"
DELETE_SESSION = "DELETE FROM turncontext_sessions WHERE id = %s"

# These two add nothing if the name is taken. The second also adds the header. A row that is written
# together with its session has the session's id as its writer.
ADD_SESSION = """
INSERT INTO turncontext_sessions (id, name) VALUES (%s, %s) ON CONFLICT DO NOTHING RETURNING id
"""
ADD_EMPTY_SESSION = f"""
WITH added AS ({ADD_SESSION})
INSERT INTO turncontext_lines (session, position, writer, checkpoint, line)
SELECT id, 0, id, false, %s FROM added
"""

COPY_LINES = """
COPY turncontext_lines (session, position, writer, checkpoint, line) FROM STDIN (FORMAT binary)
"""
COPY_TYPES = ("uuid", "int8", "uuid", "bool", "bytea")

# A row's stamp changes when the row is edited, or is written anew after a restore or a failover.
# `xmin` is the id of the transaction that wrote the row.
_STAMP = "hashtext(xmin::text || writer::text)"

# Returns the stamp of the new row, or no row if the position is taken.
APPEND = f"""
INSERT INTO turncontext_lines (session, position, writer, checkpoint, line)
VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING RETURNING {_STAMP}
"""

# For a position that is taken: its writer, whether it holds a given line, and its stamp.
WHO_WROTE = f"""
SELECT writer, line = %s, {_STAMP} FROM turncontext_lines WHERE session = %s AND position = %s
"""

# The next page of checkpoints before a given position, newest first.
CHECKPOINTS = """
SELECT position FROM turncontext_lines WHERE session = %s AND checkpoint AND position < %s
ORDER BY position DESC LIMIT 100
"""

# The first row in a range of positions.
ONE_LINE = """
SELECT position, line FROM turncontext_lines
WHERE session = %(session)s AND position BETWEEN %(first)s AND %(last)s ORDER BY position LIMIT 1
"""

# A page is at most 1,000 lines, and ends with the line that passes 1 MB. `octet_length` measures a
# line without loading it. The count is limited by a range, because with LIMIT and stale statistics
# the server would sort the rest of the log for every page.
_PAGE = """
SELECT position, line FROM (
    SELECT position, line,
        sum(octet_length(line)) OVER (ORDER BY position) - octet_length(line) AS bytes_before
    FROM turncontext_lines
    WHERE session = {session} AND position BETWEEN {first} AND least({last}, {first} + 999)
) AS sized WHERE bytes_before < 1000000
"""
PAGE = f"""
{_PAGE.format(session="%(session)s", first="%(first)s::bigint", last="%(last)s")}
ORDER BY position
"""

# All that opening usually needs, from one snapshot and in one round trip. Each row has the five
# fields of the log's `Extent`, and then a position and a line. The lines are the header, and a page
# from the newest checkpoint on.
OPEN = f"""
WITH found AS MATERIALIZED (
    SELECT id,
        (SELECT max(position) FROM turncontext_lines WHERE session = id AND checkpoint) AS newest
    FROM turncontext_sessions WHERE name = %s
)
SELECT id, last, newest, stamp, size, position, line FROM found
CROSS JOIN LATERAL (
    SELECT max(position) AS last, sum({_STAMP}) AS stamp, sum(octet_length(line)) AS size
    FROM turncontext_lines WHERE session = id AND position >= coalesce(newest, 0)
) AS live
LEFT JOIN LATERAL (
    SELECT position, line FROM turncontext_lines WHERE session = id AND position = 0
    UNION ALL {_PAGE.format(session="id", first="coalesce(newest, 1)", last="last")}
) AS lines ON true
"""

# Brings a remembered log up to date. Each row has a position, a stamp and a line. The row with
# position 0 has the present sum of the stamps of the remembered rows, and the others are new rows.
# A null line, or `MAX_NEW_LINES` new rows, means that the log must be read with `OPEN` instead.
MAX_NEW_LINES = 100
REOPEN = f"""
SELECT 0::bigint, sum({_STAMP}), ''::bytea FROM turncontext_lines
WHERE session = (SELECT id FROM turncontext_sessions WHERE name = %(name)s)
    AND position BETWEEN %(first)s AND %(last)s
UNION ALL (
    SELECT position, {_STAMP},
        CASE WHEN NOT checkpoint AND octet_length(line) < 100000 THEN line END
    FROM turncontext_lines WHERE session = %(session)s AND position > %(last)s
    ORDER BY position LIMIT {MAX_NEW_LINES}
)
"""
