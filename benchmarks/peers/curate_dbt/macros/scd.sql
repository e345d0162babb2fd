{% macro read_events(files) %}
select coalesce(after.id, before.id) as id, after.name, sha256(after.email) as email, after.city, after.points,
    op, source.lsn, make_timestamp_ms(source.ts_ms)::timestamptz as changed_at
from read_ndjson('{{ files }}', columns = {
    before: 'struct(id bigint)',
    after: 'struct(id bigint, name text, email text, city text, points bigint)',
    source: 'struct(lsn bigint, ts_ms bigint)',
    op: 'text'
})
{% endmacro %}

{% macro versions(events) %}
with changes as (
    from {{ events }}
    qualify (op = 'd', name, email, city, points)
        is distinct from lag((op = 'd', name, email, city, points)) over (partition by id order by lsn)
)
select id, name, email, city, points, changed_at as valid_from,
    lead(changed_at) over (partition by id order by lsn) as valid_to, valid_to is null as is_current
from changes
qualify op <> 'd'
{% endmacro %}
