# An ad network sends each day's costs, and sends a day again when it corrects it. The day's partition is replaced.
#   levada run pipeline.yaml --date 2026-03-14
name: campaign_costs
schedule: "0 8 * * *"
params: {usd_per_eur: 1.08}

source:
  files: {path: "inbox/{{ run.date }}", wait: 30m}

steps:
  - derive: {cost: "round(cost * $usd_per_eur, 2)", currency: "'USD'"}
    when: "currency = 'EUR'"
  - sql: !include by_campaign.sql

sink:
  delta: {path: lake/costs, partition_by: day, mode: replace_partitions}
