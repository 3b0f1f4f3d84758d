"""What a hunter would write instead: one DuckDB query that only ranks the links of a Zeek JSON log.

python -m benchmarks.link_query LOG HOME_PREFIX
"""

import sys

import duckdb

_QUERY = """
WITH links AS (
    SELECT "id.orig_h" AS host, "id.resp_h" AS peer, proto, "id.resp_p" AS port,
        count(DISTINCT floor(ts / 300)) AS slots,
        sum(duration) / 3600 AS hours,
        coalesce(stddev(orig_ip_bytes) / nullif(avg(orig_ip_bytes), 0), 0) AS unsteady
    FROM read_ndjson($log, columns = {
        ts: DOUBLE, "id.orig_h": VARCHAR, "id.resp_h": VARCHAR, proto: VARCHAR, "id.resp_p": INTEGER,
        duration: DOUBLE, orig_ip_bytes: BIGINT
    })
    WHERE starts_with(host, $home) AND NOT starts_with(peer, $home)
    GROUP BY ALL
)
SELECT host, peer, proto, port,
    greatest(log2(slots / 10) + 1 - unsteady, log2(hours / 4 + 1e-9))
        - log2(count(DISTINCT host) OVER (PARTITION BY peer)) AS score
FROM links ORDER BY score DESC LIMIT 30
"""

if __name__ == "__main__":
    print(*duckdb.execute(_QUERY, {"log": sys.argv[1], "home": sys.argv[2]}).fetchall(), sep="\n")
