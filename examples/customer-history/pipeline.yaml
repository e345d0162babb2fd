# A Debezium change log becomes the history of each customer, without their personal data.
#   PII_KEY=a-long-secret-of-your-own levada run
#   levada query "select id, plan, valid_from, valid_to from output order by all"
name: customer-history
source:
  files: inbox
steps:
  - cdc: {format: debezium, columns: {born: date}}
  - anonymize:
      key: ${PII_KEY}
      columns: {email: hash, born: start_of_year, phone: delete}
sink:
  delta: {path: lake/customers, mode: scd2, key: id, track: [plan, email]}
