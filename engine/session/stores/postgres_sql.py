"""Every statement that `PostgresStore` sends. None is assembled at run time.

Names and lines are `bytea`: `text` and `jsonb` cannot hold NUL, `jsonb` would reorder the keys
under a checksum, and a damaged line that is copied from a file need not be UTF-8.
"""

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
NAMES = "SELECT name FROM turncontext_sessions WHERE name > %s ORDER BY name LIMIT 1000"
FIND_SESSION = "SELECT id FROM turncontext_sessions WHERE name = %s"
DELETE_SESSION = "DELETE FROM turncontext_sessions WHERE id = %s"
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
_STAMP = "hashtext(xmin::text || writer::text)"

APPEND = f"""
INSERT INTO turncontext_lines (session, position, writer, checkpoint, line)
VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING RETURNING {_STAMP}
"""
WHO_WROTE = f"""
SELECT writer, line = %s, {_STAMP} FROM turncontext_lines WHERE session = %s AND position = %s
"""

CHECKPOINTS = """
SELECT position FROM turncontext_lines WHERE session = %s AND checkpoint AND position < %s
ORDER BY position DESC LIMIT 100
"""
ONE_LINE = """
SELECT position, line FROM turncontext_lines
WHERE session = %(session)s AND position BETWEEN %(first)s AND %(last)s ORDER BY position LIMIT 1
"""

# At most 1,000 lines, ending with the one that passes 1 MB. Measuring a line does not load it.
# A range and not LIMIT: with stale statistics, that would sort the rest of the log for every page.
_PAGE = """
SELECT position, line FROM (
    SELECT position, line,
        sum(octet_length(line)) OVER (ORDER BY position) - octet_length(line) AS bytes_before
    FROM turncontext_lines WHERE session = {0} AND position BETWEEN {1} AND least({2}, {1} + 999)
) AS sized WHERE bytes_before < 1000000
"""
PAGE = _PAGE.format("%(session)s", "%(first)s::bigint", "%(last)s") + "ORDER BY position"

# All that opening usually needs, from one snapshot and in one round trip: the log's `Extent`, its
# header, and a page from its newest checkpoint on.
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
    UNION ALL {_PAGE.format("id", "coalesce(newest, 1)", "last")}
) AS lines ON true
"""

# For a log that was open before: the stamp of the rows that were known, as position 0, and the
# rows since. A null line, or as many rows as the limit, means that it must be opened in full.
MOST_NEW_LINES = 100
REOPEN = f"""
SELECT 0::bigint, sum({_STAMP}), ''::bytea FROM turncontext_lines
WHERE session = (SELECT id FROM turncontext_sessions WHERE name = %(name)s)
    AND position BETWEEN %(first)s AND %(last)s
UNION ALL (
    SELECT position, {_STAMP},
        CASE WHEN NOT checkpoint AND octet_length(line) < 100000 THEN line END
    FROM turncontext_lines WHERE session = %(session)s AND position > %(last)s
    ORDER BY position LIMIT {MOST_NEW_LINES}
)
"""
