"""The smallest of models: a straight line from stores to employees, fitted to the rows that have both."""

from statistics import linear_regression

import pyarrow.compute as pc


def fill(rows):
    known = rows.select(["stores", "employees"]).drop_null()
    slope, intercept = linear_regression(known["stores"].to_pylist(), known["employees"].to_pylist())
    estimates = pc.round(pc.add(pc.multiply(rows["stores"], slope), intercept)).cast("int64")
    estimated = pc.and_(rows["employees"].is_null(), estimates.is_valid())
    employees = pc.coalesce(rows["employees"], estimates)
    return rows.drop_columns("employees").append_column("employees", employees).append_column("estimated", estimated)
