-- Reads the whole log on every run, and keeps nothing else.
{{ config(materialized='table') }}
{{ versions('(' ~ read_events('inbox/*') ~ ')') }}
