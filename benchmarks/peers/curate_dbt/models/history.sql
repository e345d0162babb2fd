-- Folds the keys of the new events again, so that late events give right history.
{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='id') }}
{% set touched %}
    (from {{ ref('events') }}
    {% if is_incremental() %} where id in (select id from {{ ref('events') }} where batch = {{ var('batch') }}) {% endif %})
{% endset %}
{{ versions(touched) }}
