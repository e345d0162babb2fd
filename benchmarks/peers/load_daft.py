"""The file drop with Daft. It keeps no ledger, no rejects and no duplicates."""

import daft

rows = daft.read_csv("inbox/*.csv")
rows = rows.with_column("created_at", rows["created_at"].cast(daft.DataType.timestamp("us")))  # Delta has no seconds
rows = rows.with_column("day", rows["created_at"].cast(daft.DataType.date())).drop_duplicates("order_id")
rows.write_deltalake("daft", partition_cols=["day"])
