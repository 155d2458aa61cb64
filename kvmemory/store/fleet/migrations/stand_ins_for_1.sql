entries AS NOT MATERIALIZED (
    SELECT *, NULL::text AS earlier, ''::text AS filed, NULL::bigint AS bare_tokens, 0::float8 AS bare_seconds
    FROM {schema}.entries
),
versions AS NOT MATERIALIZED (
    SELECT *, is_current * 4 AS standing, 0 AS first_turn, 0 AS last_turn FROM {schema}.versions
),
documents AS NOT MATERIALIZED (
    SELECT *, NULL::text AS encoding, 0 AS edition, 0 AS draft, NULL::float8 AS drafted_at FROM {schema}.documents
),
parts AS NOT MATERIALIZED (SELECT *, 0 AS edition, 0 AS old_line FROM {schema}.parts),
erasures AS (SELECT '' AS subject, '' AS owner, 0::float8 AS erased_at WHERE false),
turns AS (SELECT '' AS name, '' AS namespace, '' AS parent, 0 AS text WHERE false),
shapes AS NOT MATERIALIZED (SELECT *, ''::text AS prompt FROM {schema}.shapes),
vectors AS (SELECT 0::bigint AS number, 0::bigint AS text WHERE false),
labels AS (SELECT 0::bigint AS label, 0::bigint AS number, 0::bigint AS mask WHERE false),
answers AS (
    SELECT '' AS name, '' AS namespace, '' AS key, '' AS state, '' AS kin, '' AS wording, '' AS sources,
        0::bigint AS times, 0::bigint AS calls, 0::bigint AS tokens, 0::float8 AS opened_at, 0::float8 AS given_at,
        0::float8 AS expires_at, 0::bigint AS text
    WHERE false
),
decisions AS (
    SELECT 0::bigint AS number, '' AS namespace, '' AS subject, '' AS instance, '' AS key, '' AS entry_id, '' AS person,
        '' AS kind, 0::float8 AS decided_at, 0::bigint AS text
    WHERE false
),
payoffs AS (SELECT '' AS scope, '' AS namespace, '' AS record WHERE false)
