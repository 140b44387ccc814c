"""Turns users' code into operators: seams, the lazy tensor and the reader of compiled graphs."""
