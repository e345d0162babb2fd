"""Slowly changing dimensions: tables that are the fold of all the events of each key.

The events that still matter are kept beside the table, in ranges of keys. A batch folds each range that it touches
again, so a late event needs no treatment of its own.
"""
