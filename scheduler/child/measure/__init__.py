"""Measures a step: its time, its contention, its arithmetic and what really ran."""
