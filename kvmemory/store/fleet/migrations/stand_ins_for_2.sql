labels AS (SELECT 0::bigint AS label, 0::bigint AS number, 0::bigint AS mask WHERE false)
