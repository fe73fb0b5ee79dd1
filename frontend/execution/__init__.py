"""Runs compiled functions: chooses or captures a version, and hands over to Python at graph breaks."""
