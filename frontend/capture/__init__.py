"""Interprets a function's bytecode on symbolic values. It gives a graph, guards, and effects to replay.

Capture changes nothing outside itself, so it may start again at any time. What it does not understand is a graph break.
"""
