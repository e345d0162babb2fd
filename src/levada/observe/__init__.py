"""Tells people how a run goes: at the terminal, and through alerts."""
