{{ config(materialized='incremental', incremental_strategy='append') }}
select *, {{ var('batch') }} as batch from ({{ read_events('inbox/' ~ var('batch') ~ '-*') }})
