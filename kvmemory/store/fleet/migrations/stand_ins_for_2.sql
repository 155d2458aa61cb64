shapes AS NOT MATERIALIZED (SELECT *, ''::text AS prompt FROM {schema}.shapes),
vectors AS (SELECT 0::bigint AS number, 0::bigint AS text WHERE false),
labels AS (SELECT 0::bigint AS label, 0::bigint AS number, 0::bigint AS mask WHERE false)
